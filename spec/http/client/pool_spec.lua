local client = require "tidewheel.http.client"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"
local upstream = require "spec.support.upstream"
local wait = require "spec.support.wait"

local it = loop.wrap(it)
local ok, last = upstream.ok, upstream.last

local function body(url, options) return assert(client.get(url, options)).body end

local function await_connections(count)
  wait.till(count .. " connections", function() return tw.stats().connections == count end)
end

describe("the client's pool", function()
  it("keeps a connection only if the response allows it and nothing follows", function(t)
    for reply, connections in pairs {
      [ok "a"] = 1,
      [ok("a", "Connection: Keep-Alive"):gsub("1%.1", "1.0")] = 1,
      [ok("a"):gsub("1%.1", "1.0")] = 2,
      [ok("a", "Connection: close")] = 2,
      [ok "a" .. ok "unasked"] = 2,
      [ok("a", "Keep-Alive: timeout=0")] = 2,
      [ok("a", "Keep-Alive: max=5")] = 1,
      [ok("a", "Keep-Alive: timeout=99999999999999999999")] = 1,
    } do
      local url, seen = upstream.scripted(t, { reply, ok "b" })
      assert.same({ "a", "b", connections }, { body(url), body(url), seen.connections })
    end
  end)

  it("closes a connection by the time that the server's Keep-Alive names", function(t)
    local closed = tw.future()
    local url = upstream.scripted(t, {
      function(conn)
        conn:write(ok("a", "Keep-Alive: max=100, Timeout=1"))
        closed:resolve(loop.code(conn:read_some()))
      end,
    })
    assert.equal("a", body(url, { idle_timeout = false }))
    assert.equal("eof", closed:await())
  end)

  it("repeats an idempotent request once, if an old connection ends unanswered", function(t)
    for _, ending in ipairs { "close", "abort" } do
      local url, seen =
        upstream.scripted(t, { ok "", last("", ending), ok "again", last "", last "" })
      body(url)
      assert.equal("again", assert(client.put(url, { body = "" })).body)
      assert.equal("eof", loop.code(client.get(url)))
      assert.equal(5, #seen.heads)
    end
  end)

  it("repeats no POST, no streamed body and nothing that was partly answered", function(t)
    for _, case in ipairs {
      { "POST", last "" },
      { "PUT", last "", { body = function() end } },
      { "GET", last "HTTP/1.1 200" },
    } do
      local url, seen = upstream.scripted(t, { ok "", case[2] })
      body(url)
      assert.is_nil((client.request(case[1], url, case[3])))
      assert.equal(2, #seen.heads)
    end
  end)

  it("passes over a connection that the server has closed, even for a POST", function(t)
    local url = upstream.scripted(
      t,
      { last(ok ""), ok "fresh" },
      { limits = { linger_timeout = "20ms" } }
    )
    body(url)
    await_connections(1)
    assert.equal("fresh", assert(client.post(url)).body)
  end)

  it("never hands on a connection whose caller was cancelled or left early", function(t)
    local reply = ok(ok "forged")
    for _, cut in ipairs { 0, 10, #reply - #ok "forged" } do
      local cancelled, sent = tw.future(), tw.future()
      local url = upstream.scripted(t, {
        function(conn)
          conn:write(reply:sub(1, cut))
          sent:resolve()
          cancelled:await()
          conn:write(reply:sub(cut + 1))
        end,
        ok "mine",
      })
      local caller = tw.fiber(client.get, url)
      sent:await()
      tw.await_sleep(10)
      caller:cancel()
      assert.equal("cancelled", loop.raised(caller.await, caller).kind)
      cancelled:resolve()
      assert.equal("mine", body(url))
    end

    local url, seen = upstream.scripted(t, { reply:sub(1, -20), ok "mine" })
    local response = assert(client.get(url, { stream = true }))
    response:close()
    assert.equal("closed", loop.code(response:read()))
    assert.same({ "mine", 2 }, { body(url), seen.connections })
  end)

  it("keeps no more than max_idle, and those only for idle_timeout", function(t)
    local arrived, all = 0, tw.future()
    local url = upstream.app(t, function()
      arrived = arrived + 1
      if arrived == 8 then all:resolve(204) end
      return all:await()
    end)
    local function burst(options)
      tw.nursery(function(n)
        for _ = 1, 8 do
          n:spawn(body, url, options)
        end
      end)
    end
    burst { max_idle = 3 }
    await_connections(2 * 3)
    burst { idle_timeout = "30ms" }
    await_connections(0)
  end)

  it("lets a script end", function(t)
    local url = upstream.scripted(t, { ok "ebb" })
    local script = t:file [[require("tidewheel").run(function(url)
      print(require("tidewheel.http.client").get(url, { idle_timeout = false }).body)
    end, ...)]]
    assert.equal("ebb\n", process.output { process.TIDEWHEEL, "run", script, url })
  end)
end)
