--- Finds the unified diffs in a message's text, and tells what each of their lines is.
local core = require "tidewheel.core"

local MARKS = { ["+"] = "added", ["-"] = "removed", [" "] = "same", ["\n"] = "same" }
-- stylua: ignore
local HEADINGS = {
  "^diff ", "^index ", "^%-%-%- %S", "^%+%+%+ %S", "^%l+ mode %d", "^%l+ file mode %d",
  "^%l*similarity index ", "^rename %l+ ", "^copy %l+ ", "^Binary files ",
}
local STARTS = { "^diff %-", "^%-%-%- %S[^\n]*\n%+%+%+ ", "^@@ %-%d+%f[%D],?%d* %+%d" }

local diff = {}

local function matches_any(patterns, text, at)
  for _, pattern in ipairs(patterns) do
    if text:find(pattern, at) then return true end
  end
  return false
end

---Where the next diff begins.
---@async
---@param text string
---@param at integer # the start of a line
---@return integer?
function diff.find(text, at)
  if at == 1 and not (text:find("@@ -", 1, true) or text:find("diff --git ", 1, true)) then
    return nil -- as for most mail, without a look at each line
  end
  while at <= #text do
    if text:find("^[d@-]", at) and matches_any(STARTS, text, at) then return at end
    at = (text:find("\n", at, true) or #text) + 1
    core.pace()
  end
  return nil
end

---Iterates over a diff's lines: what each is, and where the next begins. A hunk ends where its
---heading says, so that a signature's "-- " is not taken for a removed line.
---@param text string
---@param at integer # from `diff.find`
---@return fun(): string?, integer
function diff.lines(text, at)
  local old, new = 0, 0
  local function kind_of_line()
    local kind = (old > 0 or new > 0) and MARKS[text:sub(at, at)]
    if kind then
      old, new = old - (kind == "added" and 0 or 1), new - (kind == "removed" and 0 or 1)
      return kind
    end
    if text:find("^\\ ", at) then return "same" end -- no newline at the end of the file
    local old_count, new_count = text:match("^@@ %-%d+%f[%D],?(%d*) %+%d+,?(%d*)", at)
    if not old_count then
      old, new = 0, 0
      return matches_any(HEADINGS, text, at) and "file" or nil
    end
    old, new = tonumber(old_count) or 1, tonumber(new_count) or 1
    return "hunk"
  end
  return function()
    local kind = at <= #text and kind_of_line() or nil
    at = (text:find("\n", at, true) or #text) + 1
    return kind, at
  end
end

return diff
