local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local lfs = require "lfs"
local loop = require "spec.support.loop"
local protocols = require "spec.support.protocols"
local sweep = require "spec.faults.sweep"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it, code = loop.wrap(it), loop.code
local KiB, MiB, BIG = bytes.KiB, bytes.MiB, bytes.noise(bytes.STALL)

local function spooled() return tw.stats().spool_bytes end

local function configure(t, settings)
  tw.configure(settings)
  t:defer(function() tw.configure { spool_dir = "/var/tmp", max_total_spool = "1GiB" } end)
end

---The disk space of this process's open files that were made in `folder`.
local function disk_use(folder)
  local total = 0
  for _, open in ipairs(files.descriptors "self") do
    if open.target:find(folder.path, 1, true) then
      total = total + lfs.attributes(open.path, "blocks") * 512
    end
  end
  return total
end

local function write_for_ever(conn)
  local written = 0
  while conn:write(bytes.noise(32 * KiB, written)) do
    written = written + 32 * KiB
  end
end

describe("output that a client is slow to take", function()
  it("goes to an unlinked file, not to memory, and the writer does not wait", function(t)
    local folder = t:folder()
    configure(t, { spool_dir = folder.path })
    local conn, far = t:pair()
    assert(conn:write(BIG))
    tw.await_sleep(5)
    assert.is_true(spooled() > MiB)
    assert.is_true(disk_use(folder) > MiB)
    assert.is_true(tw.stats().buffer_bytes <= 192 * KiB)
    assert.same({}, files.list(folder.path))
    bytes.assert_equal(BIG, far:read(#BIG))
    assert.same({ 0, 0, 0 }, { spooled(), disk_use(folder), tw.stats().buffer_bytes })
  end)

  it("pauses an endless writer at the quota, and gives disk space back as it drains", function(t)
    local folder = t:folder()
    configure(t, { spool_dir = folder.path })
    local client = t:serve(write_for_ever, { limits = { max_spool = "1MiB" } })
    local healthy = t:bystander()
    wait.steady(spooled)
    healthy:check()
    for offset = 0, 31 * MiB, MiB do
      assert.is_true(spooled() <= MiB + 32 * KiB)
      assert.is_true(disk_use(folder) <= 10 * MiB)
      bytes.assert_equal(bytes.noise(MiB, offset), client:read(MiB))
    end
  end)

  it("takes one write that is larger than the quota", function(t)
    local client = t:serve(
      function(conn) assert(conn:write(BIG)) end,
      { limits = { max_spool = "128KiB" } }
    )
    bytes.assert_equal(BIG, client:read_all())
  end)

  it(
    "makes try_write fail whole at the quota, while nine other subscribers stay current",
    function(t)
      local conns, readers, message = {}, {}, bytes.noise(4 * KiB)
      for i = 1, 10 do
        conns[i], readers[i] = t:pair { limits = { max_spool = "256KiB" } }
      end
      local stalled, accepted = conns[10], 0
      repeat
        for i = 1, 9 do
          assert(conns[i]:try_write(message) and conns[i]:flush())
          bytes.assert_equal(message, readers[i]:read(#message))
        end
        local ok, _, failure = stalled:try_write(message)
        accepted = accepted + (ok and 1 or 0)
      until not ok and assert.equal("full", failure)
      assert.is_true(stalled:unsent() <= 512 * KiB)
      stalled:close()
      bytes.assert_equal(message:rep(accepted), readers[10]:read_all())
    end
  )

  it("stays in memory up to memory_buffer, on disk up to max_spool, and no further", function(t)
    local conn = t:pair { limits = { memory_buffer = 1000, max_spool = 5000 } }
    conn:write(function() tw.await_sleep(60000) end) -- nothing behind it can leave
    assert(conn:try_write(bytes.noise(1000)))
    assert.equal(0, spooled())
    assert(conn:try_write "x")
    assert.equal(1001, spooled())
    assert.equal("full", code(conn:try_write(bytes.noise(4000))))
    assert(conn:try_write(bytes.noise(3999)))
    assert.equal(5000, spooled())
    assert(conn:try_write(bytes.noise(1000)))
    assert.equal("full", code(conn:try_write "x"))
    conn:abort()
  end)

  it("stops the steps of a client that pipelines and never reads", function(t)
    local steps, padding, requests, expected = 0, ("."):rep(100), {}, {}
    local client = t:serve(protocols.lines(function(conn, line)
      steps = steps + 1
      conn:write(line, padding)
    end))
    for i = 1, 100000 do
      requests[i], expected[i] = i .. "\n", i .. padding
    end
    local healthy = t:bystander()
    tw.fiber(client.write, client, table.concat(requests))
    assert.is_true(wait.steady(function() return steps end) < 100000)
    assert.is_true(spooled() + tw.stats().buffer_bytes < MiB)
    healthy:check()
    expected = table.concat(expected)
    bytes.assert_equal(expected, client:read(#expected))
  end)

  it("costs the longest-stalled connection its life when the worker's quota is full", function(t)
    configure(t, { max_total_spool = "10MiB" })
    local function stall(extra)
      local conn, far = t:pair()
      repeat
        conn:write(bytes.noise(256 * KiB))
        tw.await_sleep(1)
      until conn:unsent() > MiB
      assert(conn:write(bytes.noise(extra)))
      tw.await_sleep(60)
      return conn, far
    end
    local healthy = t:bystander()
    local oldest, middle = stall(3 * MiB), stall(2 * MiB)
    assert.is_false(oldest:is_closed())
    local newest = stall(3 * MiB)
    assert.same(
      { true, false, false },
      { oldest:is_closed(), middle:is_closed(), newest:is_closed() }
    )
    assert.is_true(spooled() <= 10 * MiB)
    t:expect_log "spool"
    healthy:check()
  end)

  it("waits with its writer when the spool cannot be written", function(t)
    local folder = t:folder()
    configure(t, { spool_dir = folder.path })
    folder:close()
    local healthy = t:bystander()
    local conn, far = t:pair()
    assert(conn:write "first" and conn:write(BIG))
    assert.equal("full", code(conn:try_write(BIG)))
    healthy:check()
    tw.fiber(conn.write, conn, BIG)
    bytes.assert_equal("first" .. BIG .. BIG, far:read(5 + 2 * #BIG))
    t:expect_log "cannot write to the spool"
  end)

  local FLOOD = [[
    if (os.getenv "LD_PRELOAD" or ""):find "inject" then require "tidewheel_inject" "orders" end

    local function hoard_descriptors(conn)
      repeat
        local file = io.open "/dev/null"
        conn:defer(function() return file and file:close() end)
      until not file
    end

    return function(conn)
      for line in conn:lines() do
        if line == "hoard" then hoard_descriptors(conn) end
        if line == "file" then
          conn:defer(function() require("tidewheel.log").info "the file got no further" end)
          return conn:write_file "large" and conn:flush()
        end
        local count = 0
        while line == "flood" do
          count = count + 1
          local ok, problem = conn:write(("%7d "):format(count):rep(6000))
          if conn:unsent() > 8 << 20 and not conn.behind then
            conn.behind = true
            require("tidewheel.log").info "the client is behind"
          end
          if not ok then return require("tidewheel.log").info("the writer got %s", problem) end
        end
        conn:write(line, "\r\n")
      end
    end
  ]]

  ---Returns the server, a healthy client and the spool's folder. Its third listener has TLS.
  local function start_flooder(t, options)
    local spool, keys = t:folder().path, certs.server()
    local secure =
      '{ listen = "127.0.0.1:0", protocol = "echo.lua", tls = { cert = %q, key = %q } }'
    local server = daemon.start(t, nil, {
      ["config.lua"] = daemon.config(
        ("spool_dir = %q,"):format(spool),
        secure:format(keys.cert, keys.key)
      ),
      ["echo.lua"] = FLOOD,
      orders = sweep.NO_ORDERS,
    }, options)
    t:baseline(server)
    return server, t:bystander(server[2]), spool
  end

  for reason, fault in pairs {
    ["file too large"] = { file_size = MiB, request = "flood\n" },
    ["too many open files"] = { descriptors = 64, request = "hoard\nflood\n" },
    ["no space left on device"] = { env = sweep.ENV, call = "write", request = "flood\n" },
  } do
    it("arrives whole when the spool says: " .. reason .. " #optional", function(t)
      local server, healthy, spool = start_flooder(t, fault)
      if fault.call then sweep.fail_next(server, fault.call) end
      local client = t:connect(server[2])
      client:write(fault.request)
      server:expect_log("cannot write to the spool: " .. reason)
      healthy:check()
      if fault.descriptors then assert.equal("hoard", client:read_line()) end
      for count = 1, #BIG // 48000 do
        bytes.assert_equal(("%7d "):format(count):rep(6000), client:read(48000))
      end
      assert.same({}, files.list(spool))
    end)
  end

  for call, tls in pairs { sendfile = false, pread = true } do
    local tags = call == "sendfile" and " #optional #linux" or " #optional"
    it(
      "costs only its connection when the spool cannot be read back by " .. call .. tags,
      function(t)
        local server, healthy, spool = start_flooder(t, { env = sweep.ENV })
        local client = t:own(
          tw.connect(server[tls and 3 or 2].address, { tls = tls and { verify = false } or nil })
        )
        client:write "flood\n"
        server:expect_log "the client is behind" -- so far that the spool must be read
        sweep.fail_next(server, call)
        assert.equal("reset", code(client:read(256 * MiB)))
        server:expect_log "the writer got write: .*nput/output error"
        healthy:check()
        assert.same({}, files.list(spool))
      end
    )
  end

  it("does not end the worker by SIGPIPE when its client has gone #optional", function(t)
    local server, healthy = start_flooder(t)
    local workers = server:workers(1)
    server:write("large", BIG)
    for _ = 1, 20 do
      local client <close> = t:connect(server[2])
      client:write "file\n"
    end
    healthy:check()
    wait.till(
      "every handler",
      function() return select(2, server:log():gsub("no further", "")) == 20 end
    )
    assert.same(workers, server:workers(1))
  end)

  for name, produce in pairs {
    write = write_for_ever,
    write_file = function(conn)
      conn:write_file(conn.options.path)
      conn:flush()
    end,
  } do
    it("wakes the handler, which cleans up once, on a reset during " .. name, function(t)
      local cleanups = 0
      local client = t:serve(function(conn)
        local _cleanup <close> = loop.on_exit(function() cleanups = cleanups + 1 end)
        produce(conn)
      end, { path = t:file(BIG), limits = { max_spool = "256KiB" } })
      local healthy = t:bystander()
      client:read(100 * KiB)
      client:reset()
      healthy:check()
      wait.till("the end", function() return tw.stats().connections == 1 and cleanups > 0 end)
      assert.same({ 1, 0 }, { cleanups, spooled() })
    end)
  end
end)
