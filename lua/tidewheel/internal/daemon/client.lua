--- The other end of the control socket. master/control.lua has the commands.
local Rpc = require "tidewheel.internal.daemon.rpc"
local socket = require "tidewheel.core.unix_socket"

local client = {}

local HINTS = {
  not_found = " (is the server running, with this path as its `control`?)",
  refused = " (no server is listening there)",
  denied = " (only the server's owner may use it)",
}

---Raises if there is no master to talk to. Close the RPC channel after use.
---@param path string
---@param commands? table<string, function> # what the master may call
---@return tw.Rpc
function client.connect(path, commands)
  local fd, problem, code = socket.connect(path)
  local file = not fd and require("tidewheel.core.system").stat(path)
  if file and file.kind ~= "other" then
    error(path .. " is not a socket (give the path that the configuration has as `control`)", 0)
  end
  if not fd then error(problem .. (HINTS[code] or ""), 0) end
  return Rpc.open(fd, { commands = commands, takes_descriptors = true })
end

---Runs a loop for the length of `fn(rpc)`, and returns its results.
---@param path string
---@param fn async fun(rpc: tw.Rpc): ...
---@return any ...
function client.run(path, fn)
  return require "tidewheel.internal.fiber.run"(function()
    local rpc <close> = client.connect(path)
    return fn(rpc)
  end)
end

return client
