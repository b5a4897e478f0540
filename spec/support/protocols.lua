--- Small protocols that many specs serve.
local tw = require "tidewheel"

local protocols = {}

---Makes a stepped protocol from its methods.
function protocols.class(methods)
  local class = tw.protocol "spec"
  for name, method in pairs(methods) do
    class[name] = method
  end
  return class
end

---A stepped protocol that calls `on_line(conn, line)` for each line, and closes at the end.
function protocols.lines(on_line)
  return protocols.class {
    event_step = function(self)
      local line = self:read_line()
      if not line then return self:close() end
      on_line(self, line)
    end,
  }
end

protocols.Echo = protocols.lines(function(conn, line) conn:write(line, "\r\n") end)

---The same echo as a file for the real command.
protocols.ECHO_SOURCE = [[
local Echo = require("tidewheel").protocol "echo"
function Echo:event_step()
  local line = self:read_line()
  if not line then return self:close() end
  self:write(line, "\r\n")
end
return Echo
]]

return protocols
