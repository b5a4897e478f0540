local client_of = require "spec.support.http"
local http = require "tidewheel.http"
local lfs = require "lfs"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local zlib = require "zlib"

local it, get = loop.wrap(it), client_of.get

local TEXT, ACCEPT = ("High water. "):rep(100), "Accept-Encoding: gzip"

local function pack(text) return (zlib.deflate(9, 31)(text, "finish")) end

---A document that a PUT replaces only if it names the current version.
local function document()
  local version = 1
  return function(req)
    local etag = ('"%d"'):format(version)
    if req.method == "GET" then return 200, { etag = etag }, TEXT end
    if req:header "if-match" ~= etag then return http.status(412) end
    version = version + 1
    return 204
  end
end

for how, serve in pairs {
  ["of an app"] = function(t, app) return client_of.serve(t, app, { gzip = true }) end,
  ["through the proxy"] = function(t, app)
    local _, backend = client_of.serve(t, app)
    return client_of.serve(t, http.proxy("http://" .. backend.address), { gzip = true })
  end,
} do
  describe("the ETag of a compressed reply " .. how, function()
    it("satisfies If-Match until the document changes", function(t)
      local client = serve(t, document())
      local etag = get(client, "/", ACCEPT).headers.etag
      local put = client_of.head("PUT /", "If-Match: " .. etag, "Content-Length: 0")
      assert.equal(204, client_of.exchange(client, put).status)
      assert.equal(412, client_of.exchange(client, put).status)
    end)

    it("is confirmed by a 304 that names it, and never joined to plain bytes", function(t)
      local folder = t:folder { ["a.txt"] = TEXT }
      -- A new file's time can be a tick ahead of the clock, and Last-Modified is then held back.
      lfs.touch(folder.path .. "/a.txt", 1000000000)
      local client = serve(t, http.static(folder.path))
      local packed, plain = get(client, "/a.txt", ACCEPT), get(client, "/a.txt")
      for _, etag in ipairs { packed.headers.etag, plain.headers.etag } do
        local again = get(client, "/a.txt", ACCEPT, "If-None-Match: " .. etag)
        assert.same({ 304, etag }, { again.status, again.headers.etag })
      end
      assert.equal(TEXT, get(client, "/a.txt", "If-None-Match: " .. packed.headers.etag).body)
      local date = "If-Range: " .. packed.headers["last-modified"]
      assert.equal(packed.body, get(client, "/a.txt", ACCEPT, "Range: bytes=5-", date).body)
      assert.equal(TEXT:sub(6), get(client, "/a.txt", "Range: bytes=5-", date).body)
      for _, field in ipairs { "If-Range: ", "If-Match: " } do
        local whole = get(client, "/a.txt", ACCEPT, "Range: bytes=5-", field .. packed.headers.etag)
        assert.same({ 200, packed.body }, { whole.status, whole.body })
        local rest = get(client, "/a.txt", ACCEPT, "Range: bytes=5-", field .. plain.headers.etag)
        assert.same({ 206, TEXT:sub(6) }, { rest.status, rest.body })
      end
    end)
  end)
end

describe("a compressed copy", function()
  local function coding(client, accepted)
    return get(client, "/a.js", "Accept-Encoding: " .. accepted).headers["content-encoding"]
  end

  it("is dropped when the file is put back with cp -p", function(t)
    local folder = t:folder { old = "version 1", ["public/a.js"] = "version 2" }
    folder:write("public/a.js.gz", pack "version 2")
    folder:write("public/a.js.br", "version 2 in brotli")
    lfs.touch(folder.path .. "/old", 1000000000)
    local client = client_of.serve(t, http.static(folder.path .. "/public"))
    assert.same({ "gzip", "br" }, { coding(client, "gzip"), coding(client, "br") })
    process.output { "cp", "-p", folder.path .. "/old", folder.path .. "/public/a.js" }
    assert.equal("version 1", get(client, "/a.js", "Accept-Encoding: gzip, br").body)
  end)

  it("in gzip is judged by its content, whatever the order of a deployment", function(t)
    for content, expected in pairs { same = "gzip", sam = false, same2 = false, sane = false } do
      local folder = t:folder { ["a.js.gz"] = pack(content) }
      folder:write("a.js", "same")
      lfs.touch(folder.path .. "/a.js", 1000000000)
      assert.equal(expected, coding(client_of.serve(t, http.static(folder.path)), "gzip") or false)
    end
  end)

  it("that has its file's date is used, but not resumed by that date", function(t)
    local folder = t:folder { ["a.js.br"] = "BR" }
    folder:write("a.js", "plain")
    lfs.touch(folder.path .. "/a.js.br", 1000000000)
    lfs.touch(folder.path .. "/a.js", 1000000000)
    local client = client_of.serve(t, http.static(folder.path))
    local date = "If-Range: " .. get(client, "/a.js").headers["last-modified"]
    assert.equal("BR", get(client, "/a.js", "Accept-Encoding: br", "Range: bytes=1-", date).body)
  end)
end)

describe("a link in a static root", function()
  it("is followed wherever it leads within the root, and nowhere else", function(t)
    local folder = t:folder { secret = "SECRET", ["public/v1/js/a"] = "A", ["public/b"] = "B" }
    for name, target in pairs {
      current = "v1",
      chain = "./current//js/",
      ["v1/js/up"] = "../../b",
      back = "chain/../../b",
      out = "chain/../../../secret",
      round = "../public/b",
      through_a_file = "b/../b",
      dangling = "nothing",
    } do
      assert(lfs.link(target, folder.path .. "/public/" .. name, true))
    end
    local client = client_of.serve(t, http.static(folder.path .. "/public", { index = false }))
    for path, body in pairs {
      ["current/js/a"] = "A",
      ["chain/a"] = "A",
      ["chain/up"] = "B",
      back = "B",
    } do
      assert.equal(body, get(client, "/" .. path).body)
    end
    for _, path in ipairs { "out", "round", "through_a_file", "dangling", "b/", "chain/" } do
      assert.equal(404, get(client, "/" .. path).status, path)
    end
    assert.equal(301, get(client, "/chain").status)
  end)
end)
