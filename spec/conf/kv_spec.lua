local frame = require "tidewheel.frame"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local testing = require "tidewheel.testing"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local function count(mark) return frame.sequence { mark, frame.decimal, "\r\n" } end
local Words = frame.list(count "*", frame.sequence { frame.bytes(count "$"), "\r\n" })

local function new_store() return dofile "conf/kv/protocol.lua" end

describe("the example store, with Redis's clients,", function()
  local it = loop.wrap(it)

  local function serve(t)
    local port = tostring(t:listen(new_store()).port)
    local function cli(...) return process.output { "redis-cli", "-p", port, "--no-raw", ... } end
    return cli, port
  end

  it("sets, gets, counts and deletes", function(t)
    local cli = serve(t)
    assert.equal("PONG\n", cli "ping")
    assert.equal("OK\n", cli("set", "tide", "high\r\nwater"))
    assert.equal('"high\\r\\nwater"\n', cli("GET", "tide"))
    assert.equal("(integer) 1\n", cli("incr", "visits"))
    assert.equal('1) "1"\n2) (nil)\n', cli("mget", "visits", "missing"))
    assert.equal("(integer) 2\n", cli("del", "tide", "visits", "missing"))
    assert.equal("(nil)\n", cli("get", "tide"))
  end)

  it("refuses what it cannot do, and changes nothing", function(t)
    local cli = serve(t)
    cli("set", "n", tostring(math.maxinteger))
    assert.matches("not an integer", cli("incr", "n"))
    assert.matches("syntax error", cli("set", "n", "1", "EX", "0"))
    assert.matches("syntax error", cli("set", "n", "1", "NX"))
    assert.matches("wrong number of arguments", cli("get", "n", "n"))
    assert.matches("unknown command", cli "flushall")
    assert.equal(('"%d"\n'):format(math.maxinteger), cli("get", "n"))
  end)

  it("carries a message to a subscriber, and forgets one that has left", function(t)
    local cli, port = serve(t)
    local subscriber <close> =
      process.start { "stdbuf", "-oL", "redis-cli", "-p", port, "subscribe", "a" }
    wait.till("the subscription", function() return subscriber:stdout():find "1\n" end)
    assert.equal("(integer) 1\n", cli("publish", "a", "ebb"))
    wait.till("the message", function() return subscriber:stdout():find "message\na\nebb\n" end)
    subscriber:close()
    wait.till("its end", function() return cli("publish", "a", "flood") == "(integer) 0\n" end)
  end)

  it("serves redis-benchmark, pipelined", function(t)
    local cli, port = serve(t)
    local tests = "ping,set,get,incr" -- the first sends plain lines
    process.output { "redis-benchmark", "-p", port, "-n", "1600", "-P", "16", "-t", tests }
    assert.equal('"1600"\n', cli("get", "counter:__rand_int__"))
  end)
end)

describe("the example store, with the test kit,", function()
  it("takes a command as a plain line, but none from a browser's request", function()
    assert.equal("+OK\r\n$1\r\n1\r\n", testing.replay(new_store(), "set a 1\r\nGET a\n"))
    assert.matches(
      "^%-ERR [^\n]*\n$",
      testing.replay(new_store(), "POST / HTTP/1.1\r\n\r\nPING\r\n")
    )
  end)

  it("forgets a key when its time is up", function()
    testing.with_client(new_store(), function(client)
      local function ask(...)
        client:write_frame(Words, { ... })
        return client:read_line()
      end
      assert.equal("+OK", ask("SET", "n", "1", "EX", "60"))
      tw.await_sleep "59s"
      assert.equal(":2", ask("INCR", "n"))
      tw.await_sleep "1s"
      assert.equal("$-1", ask("GET", "n"))
    end, { virtual = true })
  end)

  it("does not mind where its input is cut", function()
    local input = Words:encode { "SET", "a", "b" } .. Words:encode { "get", "a" }
    assert.equal("+OK\r\n$1\r\nb\r\n", testing.replay(new_store(), input))
  end)

  it("survives valid and broken frames", function()
    local examples = {
      { "SET", "a", "1", "PX", "10" },
      { "INCR", "a" },
      { "MGET", "a", "b" },
      { "DEL", "a" },
      { "SUBSCRIBE", "a", "b" },
      { "PUBLISH", "a", "b" },
    }
    testing.fuzz(new_store(), Words, { examples = examples })
  end)
end)
