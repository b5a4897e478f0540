--- Writes a group as mboxrd, an article at a time.
local mail = require "tidewheel.core.mail"

local SEPARATOR = "From mboxrd@tidewheel.invalid Thu Jan  1 00:00:00 1970\n"

---@param text string # in CRLF lines
---@return string
local function quote(text)
  text = mail.to_lf(text)
  if not text:find("From ", 1, true) then return text end
  return (text:gsub("\n(>*From )", "\n>%1"))
end

---Articles that arrive meanwhile are left out.
---@param store tw.news.Store
---@param name string # the group
---@param out file*
---@return true? ok, string? message, string? code
return function(store, name, out)
  local group = store:group(name)
  if not group then return nil, "there is no group " .. name, "no_group" end
  local number = store:adjacent(name, 0, 1)
  local ok, problem = out, nil ---@type file*?, string?
  while ok and number and number <= group.high do
    local text = store:text(name, number)
    if text then
      ok, problem = out:write(SEPARATOR, quote(text), "\n")
    end
    number = store:adjacent(name, number, 1)
  end
  if ok then
    ok, problem = out:flush()
  end
  if not ok then return nil, "cannot write the mbox: " .. problem, "io" end
  return true
end
