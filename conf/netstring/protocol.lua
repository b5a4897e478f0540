--- Answers each netstring with its text in capitals. It needs netstring.c, built beside it.
local netstring = require "netstring"
local tw = require "tidewheel"

local Shout = tw.protocol "shout"

function Shout:event_step()
  local text, problem, code = netstring.read(self)
  if text then return netstring.write(self, text:upper()) end
  if code == "bad_data" or code == "too_long" then netstring.write(self, problem) end
  self:close()
end

return Shout
