--- The adapters change globals and other people's modules, which all other specs use as they are.
local process = require "spec.support.process"
local socket = require "socket"
local wait = require "spec.support.wait"

local support = {}

---Loads an adapter afresh, and returns a function that undoes all that it did. From then on, the
---Lua files that Debian installs only for Lua 5.1 can be required too.
function support.install(adapter)
  local saved, path = {}, package.path
  local changed =
    { _G, package.preload, socket, socket.dns, require "socket.unix", (require "ssl") }
  for _, module in ipairs(changed) do
    saved[module] = {}
    for name, value in pairs(module) do
      saved[module][name] = value
    end
  end
  package.path = path .. ";/usr/share/lua/5.1/?.lua"
  package.loaded[adapter] = nil
  require(adapter)
  return function()
    package.path = path
    for module, members in pairs(saved) do
      for name in pairs(module) do
        module[name] = members[name]
      end
    end
  end
end

---Starts a server that is to listen on a TCP port of loopback, and waits until it does.
function support.start(port, argv)
  local server = process.start { "setpriv", "--pdeathsig=KILL", table.unpack(argv) }
  wait.till(argv[1] .. " to listen", function()
    assert(server:is_running(), server:stderr())
    local client = socket.connect("127.0.0.1", port)
    return client and client:close()
  end)
  return server
end

---A handler that sends each piece once it has read a line, and then waits for the client to leave.
function support.prompted(...)
  local pieces = { ... }
  return function(conn)
    for _, piece in ipairs(pieces) do
      conn:read_line()
      conn:write(piece)
    end
    conn:read_line()
  end
end

return support
