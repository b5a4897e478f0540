local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local files = require "spec.support.files"
local loop = require "spec.support.loop"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it, code, raised = loop.wrap(it), loop.code, loop.raised
local KiB, MiB, BIG = bytes.KiB, bytes.MiB, bytes.noise(bytes.STALL)

describe("write", function()
  it("sends strings and numbers in order, without a flush", function(t)
    local conn, far = t:pair()
    assert.is_truthy(conn:write("a", "", 1, "\0", 2.5))
    assert.is_truthy(conn:write "")
    assert.equal("a1\0002.5", far:read(6))
  end)

  it("lets a wide broadcast wait for the next one, but only within a bound", function(t)
    local near, far, large = {}, {}, bytes.noise(60 * KiB)
    for i = 1, 300 do
      near[i], far[i] = t:pair()
    end
    local function broadcast(text)
      for _, conn in ipairs(near) do
        assert.is_true(conn:try_write(text))
      end
    end
    broadcast "ebb "
    broadcast "flood"
    assert.equal(9, near[1]:unsent())
    broadcast(large)
    assert.is_true(near[1]:unsent() < #large)
    for _, peer in ipairs(far) do
      bytes.assert_equal("ebb flood" .. large, peer:read(9 + #large))
    end
  end)

  it("raises on a wrong argument and sends none of the others", function(t)
    local conn, far = t:pair()
    assert.is_string(raised(conn.write, conn, "lost", {}))
    assert.is_string(raised(conn.write, conn, "lost", nil, "lost"))
    conn:write "kept"
    conn:close()
    assert.equal("kept", far:read_all())
  end)

  it("fails with 'closed' on a closed connection", function(t)
    local conn = t:pair()
    local healthy = t:bystander()
    conn:close()
    healthy:check()
    assert.equal("closed", code(conn:write "x"))
    assert.equal("closed", code(conn:try_write "x"))
    assert.equal("closed", code(conn:write_file(t:file "x")))
  end)

  it("stays whole among writers that wait at the quota", function(t)
    local conn, far = t:pair { limits = { max_spool = "256KiB" } }
    local size, rounds = 100 * KiB, 30
    for _, letter in ipairs { "a", "b", "c" } do
      tw.fiber(function()
        for _ = 1, rounds do
          assert(conn:write("<", letter:rep(size), ">"))
        end
      end)
    end
    wait.steady(function() return conn:unsent() end)
    for _ = 1, 3 * rounds do
      local message = far:read(size + 2)
      bytes.assert_equal("<" .. message:sub(2, 2):rep(size) .. ">", message)
    end
  end)

  it("wrote all or nothing when it is cancelled", function(t)
    local conn, far = t:pair { limits = { max_spool = "256KiB" } }
    local size, written = 300 * KiB + 1, 0
    raised(tw.with_timeout, 50, function()
      while conn:write(bytes.noise(size, written)) do
        written = written + size
      end
    end)
    conn:close()
    local received = far:read_all()
    assert.is_true(#received == written or #received == written + size)
    bytes.assert_equal(bytes.noise(#received), received)
  end)

  it("goes on while another fiber reads", function(t)
    local conn, far = t:pair()
    tw.fiber(function()
      conn:write(BIG)
      conn:flush()
    end)
    tw.fiber(function()
      tw.await_sleep(5)
      far:write "meanwhile\n"
    end)
    assert.equal("meanwhile", conn:read_line())
    bytes.assert_equal(BIG, far:read(#BIG))
  end)
end)

describe("flush", function()
  it("waits until the kernel has everything", function(t)
    local conn, far = t:pair()
    conn:write(BIG)
    assert.equal("timeout", raised(tw.with_timeout, 20, conn.flush, conn).kind)
    assert.is_true(conn:unsent() > 0)
    local reader = tw.fiber(far.read, far, #BIG)
    assert.is_truthy(conn:flush())
    assert.equal(0, conn:unsent())
    bytes.assert_equal(BIG, reader:await())
  end)

  it("fails when the peer resets", function(t)
    local conn, far = t:pair()
    conn:write(BIG)
    tw.fiber(far.reset, far)
    assert.equal("reset", code(conn:flush()))
  end)
end)

describe("a queued call", function()
  it("waits for earlier output, and what it writes takes its place", function(t)
    local conn, far = t:pair()
    local called = false
    conn:write(BIG)
    conn:write(function(given)
      called = true
      given:write "1"
      given:write(function(again) again:write "2" end)
      given:write "3"
    end)
    conn:write "4"
    conn:close()
    tw.await_sleep(20)
    assert.is_false(called)
    bytes.assert_equal(BIG .. "1234", far:read_all())
  end)

  it("keeps its place across a wait, while other fibers write behind it", function(t)
    local conn, far = t:pair()
    conn:write(function()
      conn:write "1"
      tw.await_sleep(10)
      conn:write "2"
    end)
    assert.equal("1", far:read(1))
    conn:write "3"
    assert.equal("23", far:read(2))
  end)

  it("does not wait at the quota, or in flush, for a call that it queued itself", function(t)
    local conn, far = t:pair { limits = { max_spool = "128KiB" } }
    local block = bytes.noise(100 * KiB)
    conn:write(function()
      conn:write(function() conn:write "inner" end)
      conn:write(block)
      conn:write(block)
      conn:flush()
    end)
    conn:close()
    bytes.assert_equal("inner" .. block .. block, far:read_all())
  end)

  local function nothing() end

  for name, add in pairs {
    strings = function(conn) conn:write(bytes.noise(KiB)) end,
    calls = function(conn) conn:write(nothing) end,
    files = function(conn, path) conn:write_file(path) end,
  } do
    it(("raises on endless %s behind a call that it queued"):format(name), function(t)
      local conn, far = t:pair { limits = { max_spool = "128KiB" } }
      local path = t:file(bytes.noise(20 * KiB))
      conn:write(function()
        conn:write(nothing)
        for _ = 1, 10000 do
          add(conn, path)
        end
      end)
      t:expect_log "quota is full behind a call"
      assert.is_true(#far:read_all() < 2 * MiB)
    end)
  end

  it("raises when each of an endless chain leaves output behind the next", function(t)
    local conn = t:pair { limits = { max_spool = "128KiB" } }
    local function link()
      conn:write(link)
      conn:write(bytes.noise(8 * KiB))
      assert(conn:unsent() < MiB, "no bound")
    end
    conn:write(link)
    t:expect_log "quota is full behind a call"
  end)

  it("can write behind a call that it queued, though later output fills the quota", function(t)
    local conn, far = t:pair { limits = { max_spool = "128KiB" } }
    local block, left = bytes.noise(KiB), 200
    local function link()
      left = left - 1
      conn:write(nothing)
      conn:write(block)
      if left > 0 then conn:write(link) end
    end
    conn:write(link)
    conn:write(BIG)
    conn:close()
    bytes.assert_equal(block:rep(200) .. BIG, far:read_all())
  end)

  it("is not made once the peer has gone", function(t)
    local conn, far = t:pair()
    local called = false
    conn:write(BIG)
    conn:write(function() called = true end)
    far:reset()
    conn:flush()
    assert.is_false(called)
  end)

  for transport, code_seen in pairs { plain = "reset", TLS = "reset", Unix = "truncated" } do
    it("ends the output visibly short when it fails: " .. transport, function(t)
      local tls = transport ~= "plain" and certs.server() or nil
      local address = transport == "Unix" and "unix:" .. t:folder().path .. "/s" or "127.0.0.1:0"
      local listener = t:own(tw.listen(address, function(conn)
        conn:read_line()
        conn:write(function()
          conn:write "before"
          conn:write(function() conn:write "next" end)
          conn:write "after"
          error "bad call"
        end)
        conn:write "after the gap"
      end, { tls = tls }))
      local healthy = t:bystander()
      local client = t:own(tw.connect(listener.address, { tls = tls and { verify = false } }))
      client:write "go\n"
      assert.equal("before", client:read(6))
      assert.equal(code_seen, code(client:read_some()))
      t:expect_log "bad call"
      healthy:check()
    end)
  end
end)

describe("write_file", function()
  it("sends a whole file, a tail or a range in its place", function(t)
    local conn, far = t:pair()
    local path = t:file "0123456789"
    for _, range in ipairs { {}, { 7 }, { 2, 3 }, { 4, 0 }, { 10 } } do
      assert(conn:write_file(path, table.unpack(range)))
      conn:write "|"
    end
    conn:close()
    assert.equal("0123456789|789|234|||", far:read_all())
  end)

  it("does not copy the file to the spool or to memory", function(t)
    local conn, far = t:pair()
    assert(conn:write_file(t:file(BIG)))
    tw.await_sleep(10)
    assert.is_true(conn:unsent() > 0)
    assert.equal(0, tw.stats().spool_bytes)
    assert.is_true(tw.stats().buffer_bytes < MiB)
    bytes.assert_equal(BIG, far:read(#BIG))
  end)

  it("keeps going when input arrives in the turn that its share ran out", function(t)
    local conn, far = t:pair()
    local path = t:file(BIG)
    -- Each round leaves the kernel's buffers larger, until a whole share fits in them.
    for _ = 1, 4 do
      conn:write_file(path)
      far:write "x"
      bytes.assert_equal(BIG, far:read(#BIG))
    end
  end)

  it("reports a file that cannot be sent, and the connection goes on", function(t)
    local conn, far = t:pair()
    local folder = t:folder()
    assert.equal("not_found", code(conn:write_file(folder.path .. "/missing")))
    assert.is_string(code(conn:write_file(folder.path)))
    assert(os.execute("mkfifo " .. folder.path .. "/fifo"))
    assert.is_string(code(conn:write_file(folder.path .. "/fifo")))
    assert.is_string(raised(conn.write_file, conn, t:file "x", -1))
    conn:write "fine"
    assert.equal("fine", far:read(4))
  end)

  it("aborts, without spinning, when the file shrinks", function(t)
    local conn, far = t:pair()
    local path = t:file(BIG)
    conn:write_file(path)
    conn:write "the end"
    tw.await_sleep(5)
    files.write(path, "")
    local received = far:read_all()
    assert.is_true(#received < #BIG)
    assert.not_equal("the end", received:sub(-7))
    assert.is_true(conn:is_closed())
  end)
end)

describe("close", function()
  it("returns at once, and the queue drains to a client that half-closed", function(t)
    local returned = false
    local client = t:serve(function(conn)
      conn:read_line()
      conn:write(BIG)
      conn:close()
      returned = true
    end)
    local healthy = t:bystander()
    client:write "get\n"
    client:shutdown()
    wait.till("close to return", function() return returned end)
    healthy:check()
    bytes.assert_equal(BIG, client:read_all())
  end)

  it("frees the connection when the client leaves midway", function(t)
    local client = t:serve(function(conn) conn:write(BIG) end)
    local healthy = t:bystander()
    client:read(100 * KiB)
    client:close()
    healthy:check()
    healthy:stop()
    wait.till("the end", function() return tw.stats().connections == 0 end)
    wait.assert_idle()
  end)

  it("lingers, so that unread input does not destroy the reply", function(t)
    local client = t:serve(function(conn) conn:write(bytes.noise(MiB)) end)
    assert.is_true(client:write(BIG))
    bytes.assert_equal(bytes.noise(MiB), client:read_all())
  end)

  it("reaches a client that sends everything before it reads a large reply", function(t)
    local client = t:serve(function(conn) conn:write(BIG) end)
    assert.is_true(client:write(BIG))
    bytes.assert_equal(BIG, client:read_all())
  end)

  it("happens at the end of a <close> variable's block", function(t)
    local conn, far = t:pair()
    do
      local scoped <close> = conn
      scoped:write "bye"
    end
    assert.equal("bye", far:read_all())
  end)
end)

describe("shutdown", function()
  it("sends FIN after the queue and leaves reading open", function(t)
    local conn, far = t:pair()
    conn:write(BIG)
    conn:shutdown()
    assert.is_string(code(conn:write "late"))
    bytes.assert_equal(BIG, far:read_all())
    far:write "reply\n"
    assert.equal("reply", conn:read_line())
  end)
end)

describe("any mix of writes, file ranges and queued calls", function()
  local SIZES = { 0, 10, 2000, 20 * KiB, 70 * KiB, 600 * KiB }

  ---A random list of steps, and the bytes that they must produce.
  local function plan(random, path, depth)
    local steps, expected, sizes = {}, {}, #SIZES
    for i = 1, depth == 0 and 200 or random(0, 4) do
      local size, offset = random(0, SIZES[random(1, sizes)]), random(0, MiB)
      local data, choice = BIG:sub(offset + 1, offset + size), random(1, 10)
      if choice <= 5 then
        local cut = random(0, size)
        steps[i] = function(conn) assert(conn:write(data:sub(1, cut), data:sub(cut + 1))) end
      elseif choice <= 7 then
        steps[i] = function(conn) assert(conn:write_file(path, offset, size)) end
      elseif choice <= 9 and depth < 3 then
        local inner
        inner, data = plan(random, path, depth + 1)
        steps[i] = function(conn) assert(conn:write(inner)) end
        if depth > 0 then sizes = #SIZES - 1 end -- behind its own call, a call must fit the quota
      else
        steps[i], data = function() tw.yield() end, ""
      end
      expected[i] = data
    end
    local function perform(conn)
      for _, step in ipairs(steps) do
        step(conn)
      end
    end
    return perform, table.concat(expected)
  end

  local LIMITS = { {}, { max_spool = "512KiB" }, { memory_buffer = "4KiB", max_spool = "2MiB" } }

  for seed = 1, 6 do
    local transport = seed % 2 == 0 and "TLS" or "plain"
    it(("reaches a slow reader exactly (%s, seed %d)"):format(transport, seed), function(t)
      local random = bytes.random(seed)
      local handler, expected = plan(random, t:file(BIG:sub(1, 2 * MiB)), 0)
      local tls = transport == "TLS" and certs.server() or nil
      local client = t:serve(handler, { limits = LIMITS[seed % 3 + 1], tls = tls })
      local pieces = {}
      repeat
        if random(1, 10) == 1 then tw.await_sleep(1) end
        local piece = client:read_some(random(1, 200 * KiB))
        pieces[#pieces + 1] = piece
      until not piece
      bytes.assert_equal(expected, table.concat(pieces))
    end)
  end
end)
