local tw = require "tidewheel"

local Echo = tw.protocol "echo"

function Echo:event_step()
  local line = self:read_line()
  if not line then return self:close() end
  self:write(line, "\r\n")
end

return Echo
