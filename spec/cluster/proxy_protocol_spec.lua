local certs = require "spec.support.certs"
local http = require "spec.support.http"
local it = require("spec.support.loop").wrap(it)
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local Where = tw.protocol "where"

function Where:init() self:write(self:peer(), "\r\n") end

function Where:event_step()
  local line = self:read_line()
  if line then self:write(line, "\r\n") end
end

local function v1(host) return ("PROXY TCP4 %s 192.0.2.1 5000 119\r\n"):format(host) end

local function v2(command, family, rest)
  return "\r\n\r\n\0\r\nQUIT\n" .. (">BBs2"):pack(command, family, rest)
end

local PORTS = (">I2I2"):pack(5000, 119)
local V4 = "\192\0\2\7\192\0\2\1" .. PORTS
local V6 = ("\x20\x01\x0d\xb8" .. ("\0"):rep(11) .. "\7"):rep(2) .. PORTS
local OURS = "^127%.0%.0%.1:%d+$"

local HEADERS = {
  [v1 "192.0.2.7"] = "^192%.0%.2%.7:5000$",
  ["PROXY TCP6 2001:db8::7 ::1 65535 0\r\n"] = "^%[2001:db8::7%]:65535$",
  ["PROXY UNKNOWN anything\r\n"] = "^0%.0%.0%.0:0$",
  ["PROXY UNKNOWN" .. (" "):rep(92) .. "\r\n"] = "^0%.0%.0%.0:0$", -- the longest, of 107 bytes
  [v2(0x21, 0x00, "")] = "^0%.0%.0%.0:0$",
  [v2(0x21, 0x11, V4)] = "^192%.0%.2%.7:5000$",
  [v2(0x21, 0x21, V6 .. "\4\0\2xx")] = "^%[2001:db8::7%]:5000$",
  [v2(0x21, 0x31, ("\0"):rep(216))] = "^unix:$",
  [v2(0x20, 0x11, V4)] = OURS,
}

describe("the PROXY protocol", function()
  local function listen(t, options, protocol)
    options = options or {}
    options.proxy_protocol = options.proxy_protocol or { "127.0.0.0/8" }
    return t:listen(protocol or Where, options)
  end

  local function greet(t, listener, header)
    local client = t:connect(listener)
    client:write(header)
    return client
  end

  it("names the client before the protocol starts, wherever the header is split", function(t)
    local listener = listen(t)
    for header, peer in pairs(HEADERS) do
      for cut = 0, math.min(#header, 60) do
        local client <close> = greet(t, listener, header:sub(1, cut))
        tw.await_sleep(1)
        client:write(header:sub(cut + 1), "after\r\n")
        assert.matches(peer, client:read_line())
        assert.equal("after", client:read_line())
      end
    end
  end)

  it("skips the longest extensions", function(t)
    local header = v2(0x21, 0x11, V4 .. ("\4"):rep(65535 - #V4))
    assert.equal("192.0.2.7:5000", greet(t, listen(t), header):read_line())
  end)

  it("closes a balancer's connection that has no valid header", function(t)
    local listener = listen(t)
    for _, header in ipairs {
      "GET / HTTP/1.1\r\n",
      v1 "192.0.2",
      v1 "::1",
      v1 "192.0.2.7\0",
      v1 " 192.0.2.7",
      "PROXY TCP4 192.0.2.7 192.0.2.1 65536 1\r\n",
      "PROXY TCP4 192.0.2.7 192.0.2.1 1 1 1\r\n",
      "PROXY TCP4 192.0.2.7 192.0.2.1 1 11\n",
      "PROXY \n",
      "PROXY UNKNOWN" .. (" "):rep(94),
      v2(0x11, 0x11, V4),
      v2(0x22, 0x11, V4),
      v2(0x21, 0x41, V4),
      v2(0x21, 0x21, V4),
    } do
      assert.equal("", greet(t, listener, header):read_all(), header)
    end
    t:expect_log "is named in proxy_protocol, but sent no valid PROXY header"
  end)

  it("goes on serving after seeded damage to headers", function(t)
    local listener = listen(t)
    math.randomseed(4)
    for _, header in ipairs { v1 "192.0.2.7", v2(0x21, 0x11, V4), v2(0x21, 0x21, V6) } do
      for _ = 1, 150 do
        local at = math.random(#header)
        local damaged = header:sub(1, at - 1) .. string.char(math.random(0, 255))
        local client <close> = greet(t, listener, damaged .. header:sub(at + math.random(0, 2)))
        client:shutdown()
        client:read_all()
      end
    end
    assert.equal("192.0.2.7:5000", greet(t, listener, v1 "192.0.2.7"):read_line())
  end)

  it("gives a header only so long, and then the protocol its own first deadline", function(t)
    local hurried = listen(t, { limits = { handshake_timeout = "30ms" } })
    assert.equal("", greet(t, hurried, "PROXY TCP4 "):read_all())
    local impatient = listen(t, { limits = { first_timeout = "30ms" } })
    assert.equal("192.0.2.7:5000\r\n", greet(t, impatient, v1 "192.0.2.7"):read_all())
  end)

  it("believes no header from another address", function(t)
    local client = greet(t, listen(t, { proxy_protocol = { "192.0.2.1" } }), v1 "192.0.2.7")
    assert.matches(OURS, client:read_line())
    assert.matches("^PROXY TCP4", client:read_line())
  end)

  it("comes before TLS, and before a plain function", function(t)
    local client = greet(t, listen(t, { tls = certs.server() }, Where.init), v2(0x21, 0x11, V4))
    assert(client:start_tls())
    assert.equal("192.0.2.7:5000\r\n", client:read_all())
  end)

  it("limits connections by the client's address", function(t)
    local listener = listen(t, { limits = { max_per_address = 1 } })
    local first = greet(t, listener, v1 "192.0.2.7")
    assert.equal("192.0.2.7:5000", first:read_line())
    assert.equal("192.0.2.8:5000", greet(t, listener, v1 "192.0.2.8"):read_line())
    assert.equal("", greet(t, listener, v1 "192.0.2.7"):read_all())
    first:close()
    wait.till("room", function() return greet(t, listener, v1 "192.0.2.7"):read_line() end)
  end)

  it("lets only a client on loopback post news anonymously", function(t)
    local store = t:folder().path .. "/news.db"
    require("spec.support.process").tidewheel { "news", "create", store, "local.harbour" }
    local server = t:server {
      ["config.lua"] = ([[return { servers = { { listen = "127.0.0.1:0", protocol = "nntp",
        store = %q, posting = true, proxy_protocol = { "127.0.0.1" } } } }]]):format(store),
    }
    for host, answer in pairs { ["192.0.2.7"] = "^440", ["127.0.0.1"] = "^340" } do
      local client = greet(t, server[1], v1(host))
      client:read_line()
      assert.matches(answer, client:ask "POST")
    end
  end)

  it("refuses a list that names no address", function()
    local _, problem = pcall(tw.listen, "127.0.0.1:0", Where, { proxy_protocol = { "any" } })
    assert.matches("proxy_protocol%[1%] must be an IP address", problem)
    assert.has_error(function() tw.listen("127.0.0.1:0", Where, { proxy_protocol = true }) end)
    _, problem = pcall(tw.listen, "127.0.0.1:0", Where, { proxy_protocol = {} })
    assert.matches("proxy_protocol must name at least one address", problem)
  end)

  it("reaches HTTP's requests", function(t)
    local options = { proxy_protocol = { "127.0.0.1" } }
    local client = http.serve(t, function(req) return 200, {}, req.peer end, options)
    client:write(v1 "192.0.2.7")
    assert.equal("192.0.2.7:5000", http.get(client, "/").body)
  end)
end)
