local client_of = require "spec.support.http"
local http = require "tidewheel.http"
local json = require "tidewheel.json"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"
local zlib = require "zlib"

local it = loop.wrap(it)

local function show(all)
  for _, values in pairs(all) do
    for i, value in ipairs(values) do
      values[i] = value.file and { value.filename, value.file:read "a" } or value
    end
  end
  return http.json(all)
end

local function echo(req) return show(select(2, req:form())) end

local function post(t, body, media_type)
  local field = "Content-Type: " .. (media_type or "multipart/form-data; boundary=XX")
  local response = client_of.exchange(client_of.serve(t, echo), client_of.post("/", body, field))
  return response.status == 200 and json.decode(response.body) or response.status
end

local function one_part(head, content, boundary)
  local text = "--%s\r\nContent-Disposition: %s\r\n\r\n%s\r\n--%s--\r\n"
  return text:format(boundary or "XX", head, content or "v", boundary or "XX")
end

describe("a form from a client library", function()
  it("may write its boundary in any way", function(t)
    local long = ("0123456789"):rep(8)
    for parameters, boundary in pairs {
      ["; boundary=" .. long] = long,
      ['; boundary="a b;c"'] = "a b;c",
      [";charset=UTF-8;Boundary=--=_a"] = "--=_a",
      [", boundary=XX"] = "XX",
      ["; boundary=XX, charset=UTF-8"] = "XX",
      ["; ; boundary = XX ;"] = "XX",
    } do
      local body = one_part("form-data; name=a", "v", boundary)
      assert.same({ a = { "v" } }, post(t, body, "multipart/form-data" .. parameters))
    end
  end)

  it("is told if its lines do not end in CRLF", function(t)
    local body = one_part("form-data; name=a"):gsub("\r", "")
    local request = client_of.post("/", body, "Content-Type: multipart/form-data; boundary=XX")
    assert.matches("end in CRLF", client_of.exchange(client_of.serve(t, echo), request).body)
  end)

  it("may write a file's name in any way", function(t)
    for parameters, name in pairs {
      ["filename=\"=?utf-8?B?w6kudHh0?=\"; filename*=utf-8''%C3%A9.txt"] = "é.txt", -- .NET
      ['filename="=?utf-8?B?w6kudHh0?="'] = "é.txt",
      ["filename*=utf-8''%C3%A9.txt"] = "é.txt", -- urllib3 before 1.25
      [ [[filename="a\";b.txt"]] ] = 'a";b.txt', -- Go and LWP
      ['filename="a"b.txt"'] = 'a"b.txt', -- form-data for Node
      [ [[filename="a\"]] ] = "upload", -- browsers, which leave a backslash as it is
      ["filename=my file.txt"] = "my file.txt",
    } do
      assert.same(
        { f = { { name, "v" } } },
        post(t, one_part('form-data; name="f"; ' .. parameters))
      )
    end
    assert.same({ ["é"] = { "v" } }, post(t, one_part 'form-data; name="=?utf-8?B?w6k=?="'))
  end)

  it("may be empty, or have a part that ends with its head", function(t)
    for _, body in ipairs { "", "--XX--", "\r\n--XX--\r\n", "--XX\r\n\r\n--XX--\r\n" } do
      assert.same({}, post(t, body))
    end
    local body = "--XX\r\nContent-Disposition: form-data; name=a\r\n\r\n"
      .. one_part "form-data; name=b"
    assert.same({ a = { "" }, b = { "v" } }, post(t, body))
  end)

  it("is given in UTF-8 if it came in Latin-1, as from Java", function(t)
    local head = "form-data; name=a\r\nContent-Type: text/plain; charset=ISO-8859-1"
    assert.same({ a = { "é" } }, post(t, one_part(head, "\233")))
    assert.same({ a = { "é" } }, post(t, one_part(head, "é")))
    local media_type = "application/x-www-form-urlencoded; charset=ISO-8859-1"
    assert.same({ ["é"] = { "é" } }, post(t, "%E9=%E9", media_type))
  end)

  it("may have curl's several files under one name, and its encoders", function(t)
    local content = ("é=\0 \r\n"):rep(30000)
    local folder = t:folder { a = "A", b = content }
    local a, b = folder.path .. "/a", folder.path .. "/b"
    local _, listener = client_of.serve(t, echo)
    local result = process.curl(
      "-Ff=@" .. a .. "," .. b,
      "-Fg=@" .. b .. ";encoder=base64",
      "-Fh=<" .. b .. ";encoder=quoted-printable",
      listener.address
    )
    local form =
      { f = { { "a", "A" }, { "b", content } }, g = { { "b", content } }, h = { content } }
    assert.same(form, json.decode(result.stdout))
    assert.equal(
      400,
      post(t, one_part("form-data; name=a\r\nContent-Transfer-Encoding: base64", "abc"))
    )
  end)
end)

describe("a form whose reading is cancelled", function()
  local BODY = '--XX\r\nContent-Disposition: form-data; name=f; filename="n"\r\n\r\nAAAA\r\n'
    .. one_part("form-data; name=a", "BBBB")

  for coding, body in pairs { identity = BODY, gzip = (zlib.deflate(9, 31)(BODY, "finish")) } do
    it("is whole when it is read again, as " .. coding, function(t)
      local cancelled = tw.event()
      local client = client_of.serve(
        t,
        http.gunzip(function(req)
          assert.is_false(pcall(tw.with_timeout, 1, req.form, req))
          cancelled:send()
          return echo(req)
        end)
      )
      local type = "Content-Type: multipart/form-data; boundary=XX"
      local text = client_of.post("/", body, type, "Content-Encoding: " .. coding)
      for at = #text - #body, #text - 1 do
        client:write(text:sub(1, at))
        cancelled:wait()
        local form = json.decode(client_of.exchange(client, text:sub(at + 1)).body)
        assert.same({ f = { { "n", "AAAA" } }, a = { "BBBB" } }, form)
      end
    end)
  end

  it("fails again if it has failed", function(t)
    local client = client_of.serve(t, function(req)
      assert.is_false(pcall(req.form, req, { max_file = 1 }))
      return echo(req)
    end)
    local text = client_of.post("/", BODY, "Content-Type: multipart/form-data; boundary=XX")
    assert.equal(413, client_of.exchange(client, text).status)
  end)
end)
