local bytes = require "spec.support.bytes"
local files = require "spec.support.files"
local lfs = require "lfs"
local loop = require "spec.support.loop"
local protocols = require "spec.support.protocols"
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
    wait.steady(spooled)
    assert.equal("served", t:serve(protocols.Echo):ask "served")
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

  it("makes try_write fail whole at the quota, while other subscribers stay current", function(t)
    local conns, readers, message = {}, {}, bytes.noise(32 * KiB)
    for i = 1, 4 do
      conns[i], readers[i] = t:pair { limits = { max_spool = "256KiB" } }
    end
    local stalled, accepted = conns[4], 0
    repeat
      for i = 1, 3 do
        assert(conns[i]:try_write(message))
        bytes.assert_equal(message, readers[i]:read(#message))
      end
      local ok, _, failure = stalled:try_write(message)
      accepted = accepted + (ok and 1 or 0)
    until not ok and assert.equal("full", failure)
    assert.is_true(stalled:unsent() <= 512 * KiB)
    stalled:close()
    bytes.assert_equal(message:rep(accepted), readers[4]:read_all())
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
    tw.fiber(client.write, client, table.concat(requests))
    assert.is_true(wait.steady(function() return steps end) < 100000)
    assert.is_true(spooled() + tw.stats().buffer_bytes < MiB)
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
    local oldest, middle = stall(3 * MiB), stall(2 * MiB)
    assert.is_false(oldest:is_closed())
    local newest = stall(3 * MiB)
    assert.same(
      { true, false, false },
      { oldest:is_closed(), middle:is_closed(), newest:is_closed() }
    )
    assert.is_true(spooled() <= 10 * MiB)
    t:expect_log "spool"
  end)

  it("aborts only its connection when the spool cannot be written", function(t)
    local folder = t:folder()
    configure(t, { spool_dir = folder.path })
    folder:close()
    local bystander = t:serve(protocols.Echo)
    local conn, far = t:pair()
    local ok, message, failure = conn:write(BIG)
    if ok then
      ok, message, failure = conn:flush()
    end
    assert.is_string(code(ok, message, failure))
    assert.is_true(conn:is_closed())
    assert.is_true(#far:read_all() < #BIG)
    assert.equal("fine", bystander:ask "fine")
    t:expect_log "spool"
  end)

  it("costs only its connection, which is reset, when a spool file can grow no more", function(t)
    local server = t:server({
      ["config.lua"] = 'return { servers = { { listen = "127.0.0.1:0", protocol = "flood.lua" } } }',
      ["flood.lua"] = [[
        return function(conn)
          for line in conn:lines() do
            while line == "flood" and conn:write(line:rep(9999)) do end
            conn:write(line, "\r\n")
          end
        end
      ]],
    }, { file_size = MiB })
    local bystander, stalled = t:connect(server[1]), t:connect(server[1])
    assert.equal("before", bystander:ask "before")
    stalled:write "flood\n"
    server:expect_log "cannot write to the spool: [Ff]ile too large"
    assert.equal("after", bystander:ask "after")
    assert.is_nil((stalled:write "no half-closed socket takes this"))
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
      client:read(100 * KiB)
      client:reset()
      wait.till("the end", function() return tw.stats().connections == 0 and cleanups > 0 end)
      assert.same({ 1, 0 }, { cleanups, spooled() })
    end)
  end
end)
