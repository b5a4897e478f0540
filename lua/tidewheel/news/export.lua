--- Writes a group to a file as mboxrd.
local mbox = require "tidewheel.news.mail.mbox"

---@param store tw.news.Store
---@param name string # the group
---@param out file*
---@return true? ok, string? message, string? code
return function(store, name, out)
  local group = store:group(name)
  if not group then return nil, "there is no group " .. name, "no_group" end
  local ok, problem = out, nil ---@type file*?, string?
  for piece in mbox.pieces(store, name, mbox.numbers(store, group)) do
    ok, problem = out:write(piece)
    if not ok then break end
  end
  if ok then
    ok, problem = out:flush()
  end
  if not ok then return nil, "cannot write the mbox: " .. problem, "io" end
  return true
end
