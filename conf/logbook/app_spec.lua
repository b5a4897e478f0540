-- From conf/: busted --lua=lua5.4 --no-auto-insulate logbook/app_spec.lua
local app = require "logbook.app"
local crypto = require "tidewheel.crypto"
local db = require "logbook.db"
local testing = require "tidewheel.testing"

local PNG = "\x89PNG\r\n\26\n\0\0 and so on"

local function new_account()
  return { email = crypto.token() .. "@example.org", password = "ebb and flow" }
end

local function signed_up(server, account)
  local visitor = server:visitor()
  assert.equal(303, visitor:post("/signup", { form = account or new_account() }).status)
  return visitor
end

local function test(name, fn)
  it(name, function() testing.with_app(app, fn) end)
end

describe("the logbook", function()
  teardown(function() db:close() end)

  test("signs up, logs out and logs in", function(server)
    local account = new_account()
    local ann = signed_up(server, account)
    assert.matches("Log out", ann:get("/").body)
    ann:post "/logout"
    assert.same({ error = "Log in first" }, ann:get("/api/entries"):json())
    assert.equal(409, ann:post("/signup", { form = account }).status)
    local guess = { email = account.email, password = "neap and spring" }
    assert.equal(403, ann:post("/login", { form = guess }).status)
    assert.equal(303, ann:post("/login", { form = account }).status)
    assert.equal("[]", ann:get("/api/entries").body)
  end)

  test("shows an entry as text, and its photo to its author alone", function(server)
    local ann, bob = signed_up(server), signed_up(server)
    ann:post(
      "/entries",
      { form = { note = "<seal>", photo = { filename = "a.png", content = PNG } } }
    )
    assert.matches("&lt;seal&gt;", ann:get("/").body)
    local path = "/photos/" .. ann:get("/api/entries"):json()[1].id
    assert.equal(PNG, ann:get(path).body)
    assert.equal(404, bob:get(path).status)
    assert.equal(404, ann:get("/photos/%FF").status)
  end)

  test("takes an entry as JSON, and names the field that is wrong", function(server)
    local ann = signed_up(server)
    local function add(entry) return ann:post("/api/entries", { json = entry }):json() end
    assert.equal("note", add({ note = "" }).field)
    assert.equal("note", add({ note = "a\0b" }).field)
    assert.equal("photo", add({ note = "fog", photo = { size = 1 } }).field)
    local id = add({ note = "fog" }).id
    assert.equal(id, ann:get("/api/entries"):json()[1].id)
  end)

  test("refuses a file that is no picture, and another site's form", function(server)
    local ann, script = signed_up(server), { filename = "a.png", content = "<script>" }
    assert.equal(422, ann:post("/entries", { form = { note = "hi", photo = script } }).status)
    local headers = { origin = "https://example.com" }
    assert.equal(403, ann:post("/entries", { form = { note = "hi" }, headers = headers }).status)
  end)

  test("believes only a signed tide", function(server)
    local body = '{"measured":1800000000,"metres":4.2}'
    local function report(secret)
      local signature = "sha256=" .. crypto.hex(crypto.hmac("sha256", secret, body))
      local headers = { ["content-type"] = "application/json", ["x-signature"] = signature }
      return server:post("/api/tides", { body = body, headers = headers }).status
    end
    assert.equal(403, report "a guess")
    assert.equal(204, report(crypto.secret_file "logbook-gauge.secret"))
    assert.matches("stands at 4.2 m", server:get("/").body)
  end)

  test("stops a visitor who keeps guessing", function(server)
    for _ = 1, 10 do
      assert.equal(422, server:post("/login").status)
    end
    assert.equal(429, server:post("/login").status)
  end)
end)
