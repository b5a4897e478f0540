local bytes = require "spec.support.bytes"
local client_of = require "spec.support.http"
local files = require "spec.support.files"
local http = require "tidewheel.http"
local json = require "tidewheel.json"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local read_form = require "tidewheel.http.server.form"
local Request = require("tidewheel.http.server.request").METATABLE
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local MULTIPART = "Content-Type: multipart/form-data; boundary=XX"
local ENCODED = "Content-Type: application/x-www-form-urlencoded"

local function part(name, content, filename)
  local head = '--XX\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n'
  return head:format(name, filename and '; filename="' .. filename .. '"' or "")
    .. content
    .. "\r\n"
end

local function plain(all)
  local result = {}
  for name, values in pairs(all) do
    result[name] = {}
    for i, value in ipairs(values) do
      result[name][i] = value.file and { value.filename, value.size, value.file:read "a" } or value
    end
  end
  return result
end

local function echo(limits)
  return function(req) return http.json(plain(select(2, req:form(limits)))) end
end

local function post(t, body, field, limits)
  local response =
    client_of.exchange(client_of.serve(t, echo(limits)), client_of.post("/", body, field))
  return response.status == 200 and json.decode(response.body) or response.status
end

local function temporary_files()
  local count = 0
  for _, open in ipairs(files.descriptors "self") do
    count = count + (open.target:find "/tidewheel%-.*%(deleted%)" and 1 or 0)
  end
  return count
end

---The form in a body that arrives in the given pieces, or the status that refuses it.
local function parse(pieces)
  local index, head = 0, "POST / HTTP/1.1\r\n" .. MULTIPART .. "\r\n\r\n"
  local req <close> = setmetatable({ ["tw.head"] = head, max_body = 0, body_source = {} }, Request)
  req["tw.source"] = req.body_source
  function req.body_source.read()
    index = index + 1
    return pieces[index]
  end
  local ok, failure, all = pcall(read_form, req)
  return ok and plain(all) or assert(failure.status, failure)
end

describe("a form", function()
  local BODY = "preamble\r\n"
    .. part("a", "1\r\n--X\r\n-")
    .. part("a", "")
    .. part("f", "\r\r\n--Xx\r", "C:\\dir\\..%22q%22.txt")
    .. part("none", "", "")
    .. "--XX--\r\nepilogue"
  local FORM = { a = { "1\r\n--X\r\n-", "" }, f = { { '"q".txt', 8, "\r\r\n--Xx\r" } } }

  it(
    "may be URL-encoded",
    function(t)
      assert.same({ a = { "1 é", "2" }, b = { "" } }, post(t, "a=1+%C3%A9&b&a=2", ENCODED))
    end
  )

  it("can be read after the whole body was", function(t)
    local client = client_of.serve(t, function(req) return echo()(req:body() and req) end)
    local response = client_of.exchange(client, client_of.post("/", BODY, MULTIPART))
    assert.same(FORM, json.decode(response.body))
  end)

  it("in parts is the same however it is split", function()
    for at = 1, #BODY - 1 do
      assert.same(FORM, parse { BODY:sub(1, at), BODY:sub(at + 1) })
    end
  end)

  it("that is damaged is read alike whole and a byte at a time", function()
    local random = bytes.random(7)
    for _ = 1, 300 do
      local at, singles = random(1, #BODY), {}
      local text = BODY:sub(1, at - 1)
        .. ({ "", "\r\n", "-", '"', "\0", "\r\n--XX" })[random(1, 6)]
        .. BODY:sub(at + random(0, 3))
      for i = 1, #text do
        singles[i] = text:sub(i, i)
      end
      assert.same(parse { text }, parse(singles))
    end
  end)

  it("that is malformed gets 400, and another kind of body 415", function(t)
    for _, body in ipairs {
      part("a", "cut short"),
      "--XX\r\n\r\nnameless\r\n--XX--",
      "--XXjunk\r\n\r\n\r\n--XX--",
      "--XX\r\nno colon\r\n\r\n\r\n--XX--",
      part(("n"):rep(9000), "") .. "--XX--",
    } do
      assert.equal(400, post(t, body, MULTIPART))
    end
    assert.equal(400, post(t, BODY, "Content-Type: multipart/form-data"))
    assert.equal(415, post(t, "{}", "Content-Type: application/json"))
  end)

  it("is held to its limits, exactly", function(t)
    local two = part("f", "123", "a") .. part("g", "456", "b") .. "--XX--"
    for name, least in pairs { max_parts = 2, max_files = 2, max_file = 3 } do
      assert.is_table(post(t, two, MULTIPART, { [name] = least }))
      assert.equal(413, post(t, two, MULTIPART, { [name] = least - 1 }))
    end
    assert.equal(413, post(t, part("a", ("x"):rep(999)) .. "--XX--", MULTIPART, { max_text = 998 }))
    assert.equal(413, post(t, "a=123", ENCODED, { max_text = 4 }))
    assert.is_table(post(t, "a=123", ENCODED, { max_text = 5 }))
    assert.is_table(post(t, ("a&"):rep(1000), ENCODED))
    assert.equal(413, post(t, ("a&"):rep(1001), ENCODED))
  end)

  it("from curl is saved, by HTTP/1.1 and HTTP/2, without being held in memory", function(t)
    local content, folder, growth = bytes.noise(8 << 20), t:folder(), nil
    local function heap() return collectgarbage() and collectgarbage "count" end
    local _, listener = client_of.serve(
      t,
      http.max_body("9MiB", function(req)
        local before = heap()
        local upload = req:form().f
        growth = heap() - before
        assert.equal("io", loop.code(upload:save(folder.path .. "/no/where")))
        assert(upload:save(folder.path .. "/" .. upload.filename))
        return 200, {}, upload.type
      end)
    )
    for _, version in ipairs { "--http1.1", "--http2-prior-knowledge" } do
      local field = ("f=@%s;filename=../é.bin;type=image/png"):format(t:file(content))
      assert.equal("image/png", process.curl(version, "-F", field, listener.address).stdout)
      assert.same({ "é.bin" }, files.list(folder.path))
      bytes.assert_equal(content, files.read(folder.path .. "/é.bin"))
      assert.is_true(growth < 1024)
    end
  end)

  it("leaves no file once the request ends, however it does", function(t)
    collectgarbage "stop"
    local _restart <close> = loop.on_exit(function() collectgarbage "restart" end)
    local client = client_of.serve(t, function(req)
      local upload = req:form().f
      if req.path == "/fail" then http.fail(422) end
      return 200, {}, upload.file
    end)
    assert.equal(
      "\r\r\n--Xx\r",
      client_of.exchange(client, client_of.post("/", BODY, MULTIPART)).body
    )
    assert.equal(422, client_of.exchange(client, client_of.post("/fail", BODY, MULTIPART)).status)
    assert.equal(0, temporary_files())
    client:write(client_of.post("/", BODY, MULTIPART):sub(1, -25))
    wait.till("the upload to begin", function() return temporary_files() == 1 end)
    client:close()
    wait.till("its file to go", function() return temporary_files() == 0 end)
  end)

  it("from Chromium keeps its names and text", function(t)
    local page = [[<meta charset=utf-8><body><script>
      const form = new FormData()
      form.append('a"b', "é"); form.append("f", new Blob(["data"]), 'r;"s".txt')
      fetch("/", { method: "POST", body: form })
        .then((r) => r.text()).then((s) => document.body.append("=" + s + "="))
    </script>]]
    local app = http.router():get("/", function() return http.html(page) end):post("/", echo())
    local _, listener = client_of.serve(t, app)
    local answer = process.chromium("http://" .. listener.address):match "=({.*})="
    assert.same({ ['a"b'] = { "é" }, f = { { 'r;"s".txt', 4, "data" } } }, json.decode(answer))
  end)
end)
