--- Repeats one operation, and prints the CPU microseconds of all threads for each, and the rate.
--- Arguments: tidewheel|luv WORKLOAD AT_ONCE FILE SECONDS
local library, workload, at_once, path, seconds = ...
local DATAGRAM = ("x"):rep(64)
local ARGV = { "/bin/echo", "hello" }

local file <close> = assert(io.open(path, "rb"))
local size = file:seek "end"

-- Each of these makes one client's operation. Tidewheel's return when done, and luv's call `done`.
local ours, theirs = {}, {}

function ours.udp(tw)
  local server = tw.udp("127.0.0.1:0", function(self, data, peer) self:send(data, peer) end)
  local client = tw.udp("127.0.0.1:0", nil, { peer = server.address })
  return function()
    client:send(DATAGRAM)
    assert(client:receive() == DATAGRAM)
  end
end

function theirs.udp(uv, done)
  local server, client = uv.new_udp(), uv.new_udp()
  server:bind("127.0.0.1", 0)
  server:recv_start(function(_, data, peer)
    if data then server:try_send(data, peer.ip, peer.port) end
  end)
  client:connect("127.0.0.1", server:getsockname().port)
  client:recv_start(function(_, data)
    if data then done(data == DATAGRAM) end
  end)
  return function() client:try_send(DATAGRAM, nil, nil) end
end

function ours.child(tw)
  return function() assert(tw.execute(ARGV, { stderr = "inherit" }).stdout == "hello\n") end
end

function theirs.child(uv, done)
  return function()
    local stdout, printed, left, child = uv.new_pipe(), "", 2, nil
    local function close(handle)
      handle:close()
      left = left - 1
      if left == 0 then done(printed == "hello\n") end
    end
    local options = { args = { ARGV[2] }, stdio = { nil, stdout, 2 } }
    child = uv.spawn(ARGV[1], options, function() close(child) end)
    stdout:read_start(function(_, data)
      if not data then return close(stdout) end
      printed = printed .. data
    end)
  end
end

function ours.offload(tw)
  return function() assert(tw.offload("string", "upper", "tide") == "TIDE") end
end

function theirs.offload(uv, done)
  local work = uv.new_work(
    function(text) return text:upper() end,
    function(text) done(text == "TIDE") end
  )
  return function() work:queue "tide" end
end

function ours.read(tw)
  return function() assert(#tw.read_file(path) == size) end
end

function theirs.read(uv, done)
  return function()
    uv.fs_open(path, "r", 0, function(_, fd)
      uv.fs_fstat(fd, function(_, stat)
        uv.fs_read(fd, stat.size, 0, function(_, data)
          uv.fs_close(fd, function() done(#data == size) end)
        end)
      end)
    end)
  end
end

function ours.write(tw)
  local content = file:seek "set" and file:read "a"
  return function() assert(tw.write_file(path, content, { sync = false })) end
end

function ours.offload_text(tw)
  local text = file:seek "set" and file:read "a"
  return function() assert(tw.offload("string", "len", text) == size) end
end

function theirs.offload_text(uv, done)
  local text = file:seek "set" and file:read "a"
  local work = uv.new_work(
    function(copy) return #copy end,
    function(length) done(length == size) end
  )
  return function() work:queue(text) end
end

function ours.resolve(tw)
  return function() assert(tw.resolve "localhost") end
end

function theirs.resolve(uv, done)
  local function found(_, hosts) done(hosts[1]) end
  return function() uv.getaddrinfo("localhost", nil, { socktype = "stream" }, found) end
end

local loop = require(library)
local now = loop.now
if library == "luv" then now = function() return loop.hrtime() / 1e6 end end
local count, running, over = 0, tonumber(at_once), false
local started, cpu = now(), os.clock()

---Counts an operation. The last client to stop reports, so that no thread is at work by then.
local function goes_on()
  count = count + 1
  over = over or count % 16 == 0 and now() - started >= seconds * 1000
  if not over then return true end
  running = running - 1
  if running > 0 then return false end
  print((os.clock() - cpu) * 1e6 / count, count * 1000 / (now() - started))
  os.exit(true)
end

local function start_ours()
  local operate = ours[workload](loop)
  loop.fiber(function()
    repeat
      operate()
    until not goes_on()
  end)
end

local function start_theirs()
  local operate
  operate = theirs[workload](loop, function(correct)
    assert(correct)
    if goes_on() then operate() end
  end)
  operate()
end

local function start_all(start)
  for _ = 1, running do
    start()
  end
end

if library == "luv" then
  start_all(start_theirs)
  loop.run()
else
  loop.run(start_all, start_ours)
end
