--- Usage: lua5.4 format.lua check|fix FILE...
---
--- Runs StyLua on Lua 5.4. Its conda-forge build parses only 5.1, so newer syntax goes in dressed
--- as older syntax of the same width, and is put back afterwards.

-- StyLua never adds, drops or reorders these characters, so each is restored by its position.
local OPERATOR = "[-+/<>=|&~]"
local STAND_INS = {
  { "[|&]", "+" },
  { "~([^=])", "-%1" },
  { "//", "==" },
  { "<<", "==" },
  { ">>", "==" },
}

-- Each pair is a pattern and its replacement, one way and then back.
local MARK = "_" .. "Zz"
local RENAMINGS = {
  { " <(close)>", MARK .. "%1", MARK .. "(close)", " <%1>" },
  { " <(const)>", MARK .. "%1", MARK .. "(const)", " <%1>" },
  { "goto ([%w_]+)", MARK .. "g%1()", MARK .. "g([%w_]+)%(%)", "goto %1" },
  { "::([%w_]+)::", MARK .. "l%1()", MARK .. "l([%w_]+)%(%)", "::%1::" },
  { "\\z\n", MARK .. "\\\n", MARK .. "\\\n", "\\z\n" },
}

local function write_file(path, text)
  local file <close> = assert(io.open(path, "w"))
  assert(file:write(text))
end

local function run_stylua(text, scratch)
  write_file(scratch, text)
  local pipe = assert(io.popen("stylua - <" .. scratch))
  local output = pipe:read "a"
  return pipe:close() and output
end

local function format(text, scratch)
  for _, rule in ipairs(RENAMINGS) do
    text = text:gsub(rule[1], rule[2])
  end
  local next_operator = text:gmatch(OPERATOR)
  for _, rule in ipairs(STAND_INS) do
    text = text:gsub(rule[1], rule[2])
  end

  text = run_stylua(text, scratch)
  if not text then return nil end

  text = text:gsub(OPERATOR, function() return assert(next_operator()) end)
  assert(not next_operator(), "StyLua dropped an operator")
  for _, rule in ipairs(RENAMINGS) do
    text = text:gsub(rule[3], rule[4])
  end
  return text
end

local scratch, ok = os.tmpname(), true
for _, path in ipairs { select(2, ...) } do
  local file <close> = assert(io.open(path))
  local source = file:read "a"
  local formatted = format(source, scratch)
  if not formatted then
    print(path .. ": StyLua cannot parse this file")
    ok = false
  elseif formatted ~= source and ... == "fix" then
    write_file(path, formatted)
  elseif formatted ~= source then
    write_file(scratch, formatted)
    os.execute(("diff -U1 '%s' %s"):format(path:gsub("'", [['\'']]), scratch))
    ok = false
  end
end
os.remove(scratch)
os.exit(ok)
