local http = require "tidewheel.http"
local it = require("spec.support.loop").wrap(it)
local json = require "tidewheel.json"
local support = require "spec.observe.support"
local web = require "spec.support.http"

local APP = [[
local http, log, tw = require "tidewheel.http", require "tidewheel.log", require "tidewheel"
local app = http.router()
app:get("/plain", function() log.info "untagged" return 204 end)
app:get("/", http.request_id(function(req)
  log.format = req.query.format
  log.tag { user = "ann" }
  tw.fiber(log.info, "in a child", { n = 1 }):await()
  error "a bug"
end))
return app
]]

local CONFIG = [[return { access_log = "access.log", servers = {
  { listen = "127.0.0.1:0", protocol = "http", app = "app.lua", access_log_format = "%s" },
} }]]

describe("a request's id", function()
  local function run(t, format)
    local server = t:server { ["config.lua"] = CONFIG:format(format), ["app.lua"] = APP }
    local client = t:connect(server[1])
    local id = web.get(client, "/?format=" .. format).headers["x-request-id"]
    web.get(client, "/plain")
    server:expect_log "a bug"
    server:expect_log "untagged"
    return id, server:log(), support.lines(server, "access.log", 2)
  end

  it("is in its reply and both logs, and in no other request's lines", function(t)
    local id, log, access = run(t, "text")
    assert.matches("^" .. ("%x"):rep(32) .. "$", id)
    assert.matches("in a child n=1 request_id=" .. id .. " user=ann\n", log)
    assert.matches("a bug request_id=" .. id .. " user=ann\n", log)
    assert.matches("untagged\n", log)
    assert.matches(" 500 .* request_id=" .. id .. "$", access[1])
    assert.not_matches("request_id", access[2])
  end)

  it("is a member of JSON lines", function(t)
    local id, log, access = run(t, "json")
    assert.equal(id, json.decode(log:match "[^\n]*a bug[^\n]*").request_id)
    assert.equal(id, json.decode(access[1]).request_id)
  end)

  it("is never repeated", function(t)
    local client, seen = web.serve(t, http.request_id(function() return 204 end)), {}
    for _ = 1, 200 do
      local id = web.get(client, "/").headers["x-request-id"]
      assert.is_true(#id == 32 and not seen[id], id)
      seen[id] = true
    end
  end)

  it("goes to an upstream, which believes only the addresses that it is told to", function(t)
    local function tell(req) return 200, {}, req.id end
    local inner, upstream = web.serve(t, http.request_id({ from = "127.0.0.1" }, tell))
    local client = web.serve(t, http.request_id(http.proxy("http://" .. upstream.address)))
    local response = web.get(client, "/", "X-Request-Id: chosen")
    assert.same({ 32, response.body }, { #response.body, response.headers["x-request-id"] })
    assert.not_equal(response.body, web.get(client, "/").body)
    assert.equal(32, #web.get(inner, "/", 'X-Request-Id: a "b').body)
  end)
end)
