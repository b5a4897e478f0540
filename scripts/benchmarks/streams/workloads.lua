--- Repeats one operation on connections with both ends in this process, and prints the CPU
--- microseconds for each, and the rate. Arguments: WORKLOAD SIZE plain|tls FOLDER SECONDS
local tw = require "tidewheel"

local workload, size, transport, folder, seconds = ...
local TEXT = ("x"):rep(tonumber(size) - 2) .. "\r\n"
local BLOCK = TEXT:gsub(("x"):rep(72), ("x"):rep(70) .. "\r\n") .. ".\r\n"
local PATH = folder .. "/content"
local IDENTITY = { cert = folder .. "/cert.pem", key = folder .. "/key.pem" }
local TRUST = { ca = IDENTITY.cert, host = "localhost" }

local function listen(handler)
  return assert(tw.listen("127.0.0.1:0", handler, { tls = transport == "tls" and IDENTITY })).address
end

local function connect(address, limits)
  return assert(tw.connect(address, { tls = transport == "tls" and TRUST, limits = limits }))
end

local function send(conn) conn:write(TEXT) end

local function receive(conn)
  local left = #TEXT
  while left > 0 do
    left = left - #conn:read_some()
  end
end

---One side asks with a byte and takes in the answer, which the other gives.
local function exchange(give, take, prepare)
  return function()
    local conn = connect(listen(function(served)
      if prepare then prepare(served) end
      while served:read(1) do
        give(served)
      end
    end))
    if prepare then prepare(conn) end
    return function()
      conn:write "?"
      take(conn)
    end
  end
end

local function visit(prepare, limits)
  return function()
    local address = listen(function(served)
      prepare(served, IDENTITY)
      send(served)
    end)
    return function()
      local conn <close> = connect(address, limits)
      prepare(conn, TRUST)
      receive(conn)
    end
  end
end

local function send_in_steps(conn)
  local at = 1
  conn:write_steps(function()
    at = at + 16384
    return at - 16384 <= #TEXT and TEXT:sub(at - 16384, at - 1) or nil
  end)
end

local WORKLOADS = {
  write = exchange(send, receive),
  write_file = exchange(function(conn) conn:write_file(PATH) end, receive),
  write_steps = exchange(send_in_steps, receive),
  read = exchange(send, function(conn) assert(conn:read(#TEXT) == TEXT) end),
  read_line = exchange(send, function(conn) assert(#conn:read_line(#TEXT) == #TEXT - 2) end),
  read_block = exchange(
    function(conn) conn:write(BLOCK) end,
    function(conn) assert(#conn:read_block(#TEXT) == #TEXT) end
  ),
  start_deflate = exchange(send, receive, function(conn) assert(conn:start_deflate()) end),
  connect = visit(function() end),
  connect_limits = visit(function() end, { max_line = 100 }),
  start_tls = visit(function(conn, options) assert(conn:start_tls(options)) end),
}

tw.run(function()
  local file <close> = assert(io.open(PATH, "wb"))
  assert(file:write(TEXT):flush())
  local operate = WORKLOADS[workload]()
  operate()
  local count, started, cpu = 0, tw.now(), os.clock()
  repeat
    operate()
    count = count + 1
  until tw.now() - started >= seconds * 1000
  print((os.clock() - cpu) * 1e6 / count, count * 1000 / (tw.now() - started))
  os.exit(true)
end)
