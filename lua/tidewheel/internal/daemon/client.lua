--- The other end of the control socket. control.lua has the commands.
local Link = require "tidewheel.internal.daemon.link"
local socket = require "tidewheel.core.link"

local client = {}

local HINTS = {
  not_found = " (is the server running, with this path as its `control`?)",
  refused = " (no server is listening there)",
  denied = " (only the server's owner may use it)",
}

---Raises if there is no master to talk to. Close the link after use.
---@param path string
---@return tw.Link
function client.connect(path)
  local fd, problem, code = socket.connect(path)
  local file = not fd and require("tidewheel.core.system").stat(path)
  if file and file.kind ~= "other" then
    error(path .. " is not a socket (give the path that the configuration has as `control`)", 0)
  end
  if not fd then error(problem .. (HINTS[code] or ""), 0) end
  return Link.open(fd, { takes_descriptors = true })
end

---Runs a loop for the length of `fn(link)`, and returns its results.
---@param path string
---@param fn async fun(link: tw.Link): ...
---@return any ...
function client.run(path, fn)
  return require "tidewheel.internal.fiber.run"(function()
    local link <close> = client.connect(path)
    return fn(link)
  end)
end

return client
