--- When certificates run out.
local certificate = require "tidewheel.core.certificate"

local expiry = {}

---@param pem? string
---@return integer? # a Unix time, if the text has a certificate
function expiry.of(pem)
  local left = pem and certificate.seconds_left(pem)
  return left and os.time() + left or nil
end

---@param times table<string, integer> # by the file's name
---@return string[] # a line for each that has passed
function expiry.warnings(times)
  local found = {}
  for path, time in pairs(times) do
    local text = ("the certificate %s expired on %s"):format(path, os.date("!%Y-%m-%d", time))
    found[#found + 1] = time < os.time() and text or nil
  end
  table.sort(found)
  return found
end

return expiry
