--- Starts the servers that are compared. Each gets a free loopback port and the server's core.
local files = require "benchmarks.files"
local process = require "benchmarks.process"
local uv = require "luv"

local contenders = {}

local function free_port()
  local socket = uv.new_tcp()
  assert(socket:bind("127.0.0.1", 0))
  local port = socket:getsockname().port
  socket:close()
  return port
end

contenders.free_port = free_port

local function is_listening(port)
  local socket, accepted = uv.new_tcp(), nil
  socket:connect("127.0.0.1", port, function(problem) accepted = not problem end)
  process.wait_until(function() return accepted ~= nil end, 5)
  socket:close()
  return accepted
end

---Makes cert.pem and key.pem (ECDSA P-256) in the scratch folder, once.
local function need_certificate()
  if files.try_read(files.SCRATCH .. "/cert.pem") then return end
  local script = [[cd "$0" && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -nodes -subj /CN=localhost -keyout key.pem -out cert.pem]]
  process.run({ "sh", "-c", script, files.SCRATCH }, 30)
end

contenders.need_certificate = need_certificate

---@param name string
---@param command_for fun(port: integer): string[]
---@return bench.Contender
---@param core? string # to run on, in place of the server's
function contenders.server(name, command_for, core)
  local function start()
    local port = free_port()
    local command = command_for(port)
    local server = process.spawn(core or process.SERVER_CORE, command)
    process.wait_until(function() return server:has_ended() or is_listening(port) end, 10)
    if server:has_ended() or not is_listening(port) then
      server:stop()
      server:fail "did not start"
    end
    server.port, server.command = port, command
    return server
  end
  return { name = name, start = start }
end

---A contender that starts and stops with an engine of its own.
---@param engine bench.Contender
---@param client_of fun(port: integer): bench.Contender
---@return bench.Contender
function contenders.beside(name, engine, client_of)
  local function start()
    local running = engine.start()
    local started, server = pcall(client_of(running.port).start)
    if started then return server:adopt(running) end
    running:stop()
    error(server, 0)
  end
  return { name = name, start = start }
end

---public-inbox's daemon for a protocol. -W0 is one process, with no master.
---@param scheme "http"|"nntp"
---@param archive fun(): bench.Archive
function contenders.public_inbox(scheme, archive)
  return contenders.server("public-inbox", function(port)
    local program, address = "public-inbox-" .. scheme .. "d", scheme .. "://127.0.0.1:" .. port
    return { "PI_CONFIG=" .. archive().path, program, "-W0", "-1", "/dev/null", "-l", address }
  end)
end

---`tidewheel serve`, with one listener. `@` in its `settings` stands for the servers/ folder.
function contenders.tidewheel(settings, tls)
  return contenders.server("Tidewheel", function(port)
    if tls then need_certificate() end
    local config = ('return { servers = { { listen = "127.0.0.1:%d", %s, %s } } }'):format(
      port,
      settings:gsub("@", { ["@"] = files.SERVERS }),
      tls and 'tls = { cert = "cert.pem", key = "key.pem" }' or ""
    )
    return { "build/tidewheel", "serve", files.scratch("tidewheel.lua", config) }
  end)
end

---nginx, on a template in servers/ with ${LISTEN}, ${SERVERS} and ${MODULES} to fill in.
---`access_log` is that directive's value, in place of "off",
---and ${PORT} and ${OTHER} are the ports of upstreams.
---@param tls? boolean|"http2"
function contenders.nginx(template, tls, access_log, upstream_port, other_port)
  return contenders.server("nginx", function(port)
    need_certificate()
    local build = process.run({ "nginx", "-V" }, 10)
    local config = files.read(files.SERVERS .. "/" .. template):gsub("%${([%u]+)}", {
      LISTEN = "127.0.0.1:"
        .. port
        .. (tls and " ssl" or "")
        .. (tls == "http2" and " http2" or ""),
      PORT = upstream_port,
      OTHER = other_port,
      SERVERS = files.SERVERS,
      MODULES = build:match "%-%-modules%-path=(%S+)",
    })
    config = config:gsub(
      "access_log off",
      { ["access_log off"] = access_log and "access_log " .. access_log }
    )
    return {
      "nginx",
      "-e",
      "stderr",
      "-p",
      files.SCRATCH,
      "-c",
      files.scratch("nginx.conf", config),
    }
  end)
end

local BUN_VERSION = "1.5.0"

---Bun's program. Debian has no package, so npm installs it under build/ when it is first needed.
---@return string path
function contenders.bun_program()
  local folder = "build/bun-" .. BUN_VERSION
  local program = folder .. "/node_modules/.bin/bun"
  if not uv.fs_stat(program) then
    process.run({ "npm", "install", "--prefix", folder, "bun@" .. BUN_VERSION }, 600)
  end
  return program
end

---A script in servers/, run by Bun with the port and then `...` as its arguments. Its compiler
---needs about a second of warming up.
---@param script string
---@param ... string
---@return bench.Contender
function contenders.bun(script, ...)
  local arguments = { ... }
  return contenders.server("Bun", function(port)
    local program, path = contenders.bun_program(), files.SERVERS .. "/" .. script
    local command = { "NODE_ENV=production", "DO_NOT_TRACK=1", program, path, tostring(port) }
    return table.move(arguments, 1, #arguments, #command + 1, command)
  end)
end

---A script in servers/, run by stock Lua with the port as its argument.
function contenders.lua(name, script)
  return contenders.server(
    name,
    function(port) return { "lua5.4", files.SERVERS .. "/" .. script, tostring(port) } end
  )
end

return contenders
