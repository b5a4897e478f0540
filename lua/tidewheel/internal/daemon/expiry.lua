--- Certificates that have run out, or have yet to be issued.
local expiry = {}

---@alias tw.Expiries table<string, integer|false> # Unix times by file; false for a pending one

---@param times tw.Expiries
---@return string[] # a line for each that clients cannot accept
function expiry.warnings(times)
  local found = {}
  for path, time in pairs(times) do
    if not time then
      found[#found + 1] = ("the certificate %s is pending: reload once it is there"):format(path)
    elseif time < os.time() then
      found[#found + 1] = ("the certificate %s expired on %s"):format(
        path,
        os.date("!%Y-%m-%d", time)
      )
    end
  end
  table.sort(found)
  return found
end

---Raises if a certificate that is being served would be pending again.
---@param before tw.Expiries
---@param after tw.Expiries
function expiry.check_none_lost(before, after)
  for path, time in pairs(after) do
    if before[path] and not time then
      error(("the certificate %s has gone: restore it, or restart to do without"):format(path), 0)
    end
  end
end

return expiry
