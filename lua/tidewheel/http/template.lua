--- `http.template`: HTML with Lua in it. `<%= value %>` is escaped, `<%- markup %>` is not, and
--- `<% code %>` runs.
local escape = require("tidewheel.core.html").escape

local GLOBALS = { __index = _G }
local PROLOGUE = "local _text, _markup, _concat = ... "
  .. "return function(_ENV) local _out, _n = {}, 0 "

local function markup(value)
  if type(value) == "string" then return value end
  return value and tostring(value) or ""
end

local function text(value) return escape(markup(value)) end

local function output(code) return "_n = _n + 1; _out[_n] = " .. code .. "; " end

local STATEMENTS = {
  ["="] = function(code) return output("_text((" .. code .. "))") end,
  ["-"] = function(code) return output("_markup((" .. code .. "))") end,
  [""] = function(code) return code .. " " end,
}

---The code keeps the lines of the source, so that errors point into that.
local function translate(source, name)
  local code, at = { PROLOGUE }, 1
  while true do
    local start = source:find("<%", at, true)
    local literal = source:sub(at, start and start - 1 or -1)
    if literal ~= "" then code[#code + 1] = output(("%q"):format(literal)) end
    if not start then return table.concat(code) .. "return _concat(_out) end" end

    local kind, inside, after = source:match("^<%%([=-]?)(.-)%%>()", start)
    local line = not kind and select(2, source:sub(1, start):gsub("\n", "")) + 1
    if line then error(("%s:%d: <%% without %%>"):format(name, line), 0) end
    local ends_line = kind == "" and source:find("^\n", after) -- code leaves no empty line
    local may_end_in_comment = inside:find "%-%-[^\n]*$"
    code[#code + 1] = STATEMENTS[kind](inside .. ((ends_line or may_end_in_comment) and "\n" or ""))
    at = ends_line and after + 1 or after
  end
end

---Raises on a mistake. The function sees the fields of its argument, then the globals.
---@param source string
---@param name? string # for messages
---@return fun(values?: table): string
return function(source, name)
  name = name or "template"
  source = source:gsub("^\u{FEFF}", ""):gsub("\r\n", "\n")
  local chunk, problem = load(translate(source, name), "=" .. name, "t")
  if not chunk then error(problem, 0) end
  local render = chunk(text, markup, table.concat)
  return function(values)
    local scope = {}
    for key, value in pairs(values or {}) do
      scope[key] = value
    end
    return render(setmetatable(scope, GLOBALS))
  end
end
