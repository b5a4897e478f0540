--- The escaping that keeps a value text at each place in an HTML page. A template asks once for
--- each of its tags, when it is compiled.
local html = require "tidewheel.core.html"

local SLASH = ("/"):byte()
local escape, markup = html.escape, html.markup

local escaping = {}

---Stands in the markup for a value, whose text is not known yet.
escaping.VALUE = "\0"

local URL_ATTRIBUTES =
  { href = true, src = true, action = true, formaction = true, ["xlink:href"] = true }

local function coded(format)
  return function(char) return format:format(char:byte()) end
end
local as_entity, as_script, as_style = coded "&#%d;", coded "\\u%04X", coded "\\%X "

local function in_script(value)
  if type(value) == "number" then return markup(value) end
  return (markup(value):gsub("[^%w._,\128-\255-]", as_script))
end

local function in_style(value) return (markup(value):gsub("[%c{};<>&\"'\\@/]", as_style)) end

local function among_attributes(value) return (escape(value):gsub("=", as_entity)) end

---Browsers ignore spaces and controls in a scheme. Most URLs are paths, and need no closer look.
local function at_start_of_url(value)
  local text = escape(value)
  if text:byte() == SLASH or not text:find(":", 1, true) then return text end
  local scheme = (text:match "^[^:/]*:" or ""):gsub("[%c ]", ""):lower()
  return (scheme == "javascript:" or scheme == "vbscript:") and "about:invalid" or text
end

---@param name string
---@param begun string # the attribute's value so far
local function in_attribute(name, begun)
  if name:find "^on%l%l%l+$" then return in_script end
  return URL_ATTRIBUTES[name] and not begun:find "[^%s\0]" and at_start_of_url or escape
end

---@param if_empty string # an attribute without a value would take the next attribute for it
local function unquoted(inner, if_empty)
  return function(value)
    local text = inner(value):gsub("[%s=`]", as_entity)
    return text == "" and if_empty or text
  end
end

---Reads a tag's attributes, from `at`.
---@return integer? after # the tag's end, if it has one
---@return function? escaper # for the place in it where the markup ends
local function scan_tag(before, at, following)
  while true do
    at = before:find("[=>]", at)
    if not at then return nil, among_attributes end
    if before:sub(at, at) == ">" then return at + 1 end
    local name = before:sub(math.max(at - 32, 1), at - 1):match "([%w:-]*)%s*$"
    local quote, start = before:match("^%s*([\"']?)()", at + 1)
    at = before:find(quote == "" and "[%s>]" or quote, start)
    if not at then
      local escaper = in_attribute(name, before:sub(start))
      if quote ~= "" then return nil, escaper end
      return nil, unquoted(escaper, start > #before and following:find "^%s" and '""' or "")
    end
    at = at + #quote
  end
end

---A script element of another type, such as a client-side template, holds markup.
local function in_element(name, tag)
  if name == "style" then return in_style end
  local kind = name == "script" and (tag:match "%stype%s*=%s*[\"']?([^\"'%s>]+)" or "module")
  if not kind then return nil end
  local is_code = kind:find "script" or kind:find "json" or kind == "module" or kind == "importmap"
  return is_code and in_script or nil
end

---@param before string # all the markup before the value
---@param following string # the character after it
---@return fun(value: any): string
function escaping.after(before, following)
  before = before:lower()
  local at = 1 ---@type integer?
  while at do
    local start, name, after = before:match("()<([%a!][%w!:-]*)()", at)
    if not start then break end
    if name:find "^!%-%-" then
      at = before:find("-->", start, true)
    else
      local content, escaper = scan_tag(before, after, following)
      if escaper then return escaper end
      escaper = in_element(name, before:sub(start, content))
      at = escaper and before:find("</" .. name, content, true) or content
      if escaper and not before:find("^</" .. name, at) then return escaper end
    end
  end
  return escape
end

return escaping
