--- `http.template`: HTML with Lua in it. `<%= value %>` is escaped, `<%- markup %>` is not, and
--- `<% code %>` runs.
local escaping = require "tidewheel.http.apps.escaping"
local html = require "tidewheel.core.html"

local PROLOGUE = "local _page, _text, _markup, _finish, _G, _escapers = ... "
  .. "return function(_ENV) local _out = _page() "

---Comments, strings and members' names hold no variable. The first that matches is the one.
local SKIPPED = {
  "^%-%-%[(=*)%[.-%]%1%]",
  "^%-%-[^\n]*",
  "^%[(=*)%[.-%]%1%]",
  "^([\"']).-%1",
  "^%.%.+",
  "^[.:]%s*[%w_]+",
  "^.",
}

local function skip(code, at)
  for _, pattern in ipairs(SKIPPED) do
    local _, stop = code:find(pattern, at)
    if stop then return stop + 1 end
  end
end

---Whether what follows a name, from `after`, calls it or names a member that its library has.
local function means_global(name, code, after)
  if code:find("^[({'\"]", after) then return load("local " .. name) ~= nil end -- or is a keyword
  local global, member = rawget(_G, name), code:match("^%.([%w_]+)", after)
  local is_library = type(global) == "table" and package.loaded[name] == global
  return is_library and rawget(global, member or "") ~= nil
end

---Adds the globals that the code asks for. So `<%= type %>`, `<% if error then %>` and
---`<%= os.name %>` mean values alone.
local function note_globals(code, wanted)
  code = code:gsub("\\[\\\"']", "") -- so that a string ends at its next quote
  local at = 1
  while at <= #code do
    local name, after = code:match("^([%a_][%w_]*)%s*()", at)
    if name and means_global(name, code, after) then wanted[name] = true end
    at = after or skip(code, at)
  end
end

local function declare(globals)
  local code = {}
  for name in pairs(globals) do
    code[#code + 1] = ("local @ = @; if @ == nil then @ = _G.@ end "):gsub("@", name)
  end
  return table.concat(code)
end

---Each begins a call that adds a value to the page. The text after the tag is its last argument.
local CALLS = {
  ["="] = function(code, escaper)
    if escaper then return ("_markup(_out, %s((%s)), "):format(escaper, code) end
    return "_text(_out, (" .. code .. "), "
  end,
  ["-"] = function(code) return "_markup(_out, (" .. code .. "), " end,
}

---The code keeps the lines of the source, so that errors point into that.
---@param escapers function[] # gains those that the code calls, other than the usual one
local function translate(source, name, escapers)
  local code, globals, at, markup, call = {}, {}, 1, "", nil
  while true do
    local start = source:find("<%", at, true)
    local literal = source:sub(at, start and start - 1 or -1)
    if call or literal ~= "" then
      code[#code + 1] = ("%s%q); "):format(call or "_markup(_out, ", literal)
    end
    if not start then break end

    local kind, inside, after = source:match("^<%%([=-]?)(.-)%%>()", start)
    local line = not kind and select(2, source:sub(1, start):gsub("\n", "")) + 1
    if line then error(("%s:%d: <%% without %%>"):format(name, line), 0) end
    local ends_line = kind == "" and source:find("^\n", after) -- code leaves no empty line
    local may_end_in_comment = inside:find "%-%-[^\n]*$"
    markup = markup .. literal
    local escaper = kind == "=" and escaping.after(markup, source:sub(after, after)) or html.escape
    if escaper ~= html.escape then escapers[#escapers + 1] = escaper end
    if kind ~= "" then markup = markup .. escaping.VALUE end
    local ended = inside .. ((ends_line or may_end_in_comment) and "\n" or " ")
    local special = escaper ~= html.escape and ("_escapers[%d]"):format(#escapers)
    call = CALLS[kind] and CALLS[kind](ended, special)
    if not call then code[#code + 1] = ended end
    note_globals(inside, globals)
    at = ends_line and after + 1 or after
  end
  return PROLOGUE .. declare(globals) .. table.concat(code) .. "return _finish(_out) end"
end

---Raises on a mistake. The function sees the fields of its argument, and changes none.
---@param source string
---@param name? string # for messages
---@return fun(values?: table): string
return function(source, name)
  if type(source) ~= "string" then error("a template's source must be a string", 2) end
  if type(name) == "table" then error("a template takes its values when it is called", 2) end
  name = name or "template"
  source = source:gsub("^\u{FEFF}", ""):gsub("\r\n", "\n")
  local escapers = {}
  local chunk, problem = load(translate(source, name, escapers), "=" .. name, "t")
  if not chunk then error(problem, 0) end
  local render = chunk(html.page, html.add_text, html.add_markup, html.finish, _G, escapers)
  return function(values) return render(setmetatable({}, { __index = values })) end
end
