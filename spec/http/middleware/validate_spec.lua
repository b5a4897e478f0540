local http = require "tidewheel.http"
local it = require("spec.support.loop").wrap(it)
local json = require "tidewheel.json"
local process = require "spec.support.process"
local schema = require "tidewheel.schema"
local tw = require "tidewheel"
local web = require "spec.support.http"

local function is_free(name)
  tw.yield()
  if name == "bug" then error "the database is gone" end
  return name ~= "ann" and name or nil, "is taken"
end

local User = schema.record {
  fields = {
    name = schema.string { required = true, min = 2, max = 4, check = is_free },
    age = schema.integer { min = 0 },
    weight = schema.number(),
    news = schema.boolean { default = false },
    tags = schema.list { of = schema.string(), max = 2 },
    home = schema.record { open = true, fields = { city = schema.string() } },
  },
}

local function serve(t, rule, app)
  app = app or function(req) return http.json(req.input) end
  return web.serve(t, http.errors("json", http.validate(rule or User, app)))
end

local function post(client, body, media_type)
  local head = "Content-Type: " .. (media_type or "application/json; charset=utf-8")
  local response = web.exchange(client, web.post("/", body, head))
  return response.status, json.decode(response.body), response.body
end

describe("http.validate", function()
  it("gives the app the checked body, with its defaults", function(t)
    local _, input, text =
      post(serve(t), '{"name":"zoëé","age":null,"tags":[],"home":{"city":"Hull","cty":1}}')
    assert.same(
      { name = "zoëé", news = false, tags = {}, home = { city = "Hull", cty = 1 } },
      input
    )
    assert.matches('"tags":[]', text, 1, true)
  end)

  it("answers 422, and names the field", function(t)
    local client = serve(t)
    for body, expected in pairs {
      ["{}"] = "name is missing",
      ['{"name":null}'] = "name is missing",
      ['{"name":"a"}'] = "name must have at least 2 characters",
      ['{"name":"hunter2"}'] = "name must have at most 4 characters",
      ['{"name":"ann"}'] = "name is taken",
      ['{"name":"bob","age":1.5}'] = "age must be a whole number from 0 up, not 1.5",
      ['{"name":"bob","age":false}'] = "age must be a whole number from 0 up, not false",
      ['{"name":"bob","weight":"1e999"}'] = 'weight must be a number, not "1e999"',
      ['{"name":"bob","tags":["a",7]}'] = "tags[2] must be a string, not 7",
      ['{"name":"bob","tags":[null]}'] = "tags[1] is missing",
      ['{"name":"bob","tags":["a","b","c"]}'] = "tags must have at most 2 items",
      ['{"name":"bob","home":{"city":[]}}'] = "home.city must be a string, not a table",
      ['{"name":"bob","admin":true}'] = "admin is unknown",
    } do
      local status, answer = post(client, body)
      assert.same({ 422, { error = expected, field = expected:match "%S+" } }, { status, answer })
    end
    assert.same({ error = "the body must be a table, not 7" }, (select(2, post(client, "7"))))
    assert.same({ error = "the body is missing" }, (select(2, post(client, "null"))))
    local long = select(3, post(client, ('{"name":"bob","age":"%s"}'):format(("é"):rep(9000))))
    assert.is_true(#long < 400 and not long:find "\u{FFFD}")
  end)

  it("does not blame the client for an error in a rule, and refuses other types", function(t)
    local client = serve(t)
    assert.equal(500, (post(client, '{"name":"bug"}')))
    t:expect_log "the database is gone"
    assert.equal(400, (post(client, "{")))
    assert.equal(415, (post(client, '{"name":"bob"}', "text/plain")))
    assert.equal(415, (post(client, '{"name":"bob"}', "application/x-www-form-urlencoded")))
  end)

  it("reads a form's blanks, checkboxes, repeats and uploads", function(t)
    local client, form = serve(t), "application/x-www-form-urlencoded"
    local _, input = post(client, "name=bob&age=7&weight=&news=0&news=on&tags=a&tags=b", form)
    assert.same({ name = "bob", age = 7, news = true, tags = { "a", "b" } }, input)
    assert.equal("name must be text in UTF-8", select(2, post(client, "name=b%FFb", form)).error)

    local Photo = schema.record { fields = { photo = schema.table { required = true } } }
    local _, listener = serve(t, Photo, function(req) return http.json(req.input.photo.size) end)
    assert.equal("6", process.curl("-F", "photo=@" .. t:file "pixels", listener.address).stdout)
    assert.matches("photo must be", process.curl("-F", "photo=text", listener.address).stdout)
  end)
end)
