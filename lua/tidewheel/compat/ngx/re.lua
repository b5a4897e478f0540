--- `ngx.re`, on Lrexlib's binding to PCRE2, which is loaded at the first use.
local FLAGS = {
  a = "ANCHORED",
  i = "CASELESS",
  m = "MULTILINE",
  s = "DOTALL",
  u = "UTF",
  U = "UTF",
  x = "EXTENDED",
  D = "DUPNAMES",
}

local re = {}

---@type table<string, table<string, any>>
local compiled = {} -- by options, then by pattern

local function compile(pattern, options)
  options = options or ""
  local known = compiled[options]
  local regex = known and known[pattern]
  if regex then return regex end

  if not package.loaded.rex_pcre2 and not package.searchpath("rex_pcre2", package.cpath) then
    error("ngx.re needs Lrexlib for PCRE2 (Debian's lua-rex-pcre2)", 3)
  end
  local rex, flags = require "rex_pcre2", 0
  for letter in options:gmatch "[^jo]" do -- those two only ask for speed
    if not FLAGS[letter] then error(('ngx.re has no flag "%s"'):format(letter), 3) end
    flags = flags | rex.flags()[FLAGS[letter]]
  end
  local ok, result = pcall(rex.new, pattern, flags)
  if not ok then return nil, ('pcre_compile() failed: %s in "%s"'):format(result, pattern) end
  compiled[options] = known or setmetatable({}, { __mode = "v" })
  compiled[options][pattern] = result
  return result
end

---@return table? captures # with the whole match at 0
---@return integer|string? first # or the message
---@return integer? last
local function search(regex, subject, from)
  if from > #subject + 1 then return nil end
  local ok, first, last, captures = pcall(regex.tfind, regex, subject, from)
  if not ok then return nil, first end
  if not first then return nil end
  captures[0] = subject:sub(first, last)
  return captures, first, last
end

---An iterator over what `search` returns for each match.
local function matches(regex, subject, options)
  local from, is_utf = 1, options and options:find "[uU]"
  return function()
    local captures, first, last = search(regex, subject, from)
    if not captures then return nil, first end
    from = last + 1
    if last < first then from = is_utf and utf8.offset(subject, 2, from) or from + 1 end
    return captures, first, last
  end
end

function re.match(subject, pattern, options, context, into)
  local regex, problem = compile(pattern, options)
  if not regex then return nil, problem end
  local captures, first, last = search(regex, tostring(subject), context and context.pos or 1)
  if not captures then return nil, first end
  if context then context.pos = last + 1 end
  for key, value in pairs(into and captures or {}) do
    into[key] = value
  end
  return into or captures
end

function re.find(subject, pattern, options, context, nth)
  local regex, problem = compile(pattern, options)
  if not regex then return nil, nil, problem end
  local ok, first, last, offsets = pcall(regex.exec, regex, subject, context and context.pos)
  if not ok then return nil, nil, first end
  if not first then return nil end
  if context then context.pos = last + 1 end
  if not nth or nth == 0 then return first, last end
  return offsets[2 * nth - 1] or nil, offsets[2 * nth] or nil
end

function re.gmatch(subject, pattern, options)
  local regex, problem = compile(pattern, options)
  if not regex then return nil, problem end
  local next_match = matches(regex, tostring(subject), options)
  return function()
    local captures, why = next_match()
    return captures, not captures and why or nil
  end
end

---Fills in `$1`, `${1}` and `$$`.
local function expand(template, captures)
  return (
    template:gsub("%$([${]?)(%d*)(}?)", function(opening, digits, closing)
      if opening == "$" then return "$" .. digits .. closing end
      if digits == "" then error(('ngx.re: a "$" in "%s" names no capture'):format(template), 0) end
      return (captures[tonumber(digits)] or "") .. (opening == "" and closing or "")
    end)
  )
end

local function substitute(limit, subject, pattern, replacement, options)
  local regex, problem = compile(pattern, options)
  if not regex then return nil, nil, problem end
  subject = tostring(subject)
  local next_match, pieces, from, count = matches(regex, subject, options), {}, 1, 0
  while count < limit do
    local captures, first, last = next_match()
    if not captures and first then return nil, nil, first end
    if not captures then break end
    pieces[#pieces + 1] = subject:sub(from, first - 1)
    pieces[#pieces + 1] = type(replacement) == "function" and tostring(replacement(captures))
      or expand(tostring(replacement), captures)
    from, count = last + 1, count + 1
  end
  return table.concat(pieces) .. subject:sub(from), count
end

function re.sub(...) return substitute(1, ...) end

function re.gsub(...) return substitute(math.huge, ...) end

return re
