local bytes = require "spec.support.bytes"
local bystander = require "spec.support.bystander"
local client_of = require "spec.support.http"
local http = require "tidewheel.http"
local lfs = require "lfs"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"

local it, get = loop.wrap(it), client_of.get

local LARGE = bytes.noise(100000)

---Serves the folder "public", beside which lies a secret: client, folder, listener.
local function site(t, contents, options)
  local folder = t:folder { secret = "SECRET", ["public/a.txt"] = "0123456789" }
  for name, content in pairs(contents or {}) do
    folder:write("public/" .. name, content)
  end
  local client, listener = client_of.serve(t, http.static(folder.path .. "/public", options))
  return client, folder, listener
end

local function link(folder, target, name)
  assert(lfs.link(target, folder.path .. "/public/" .. name, true))
end

describe("static files", function()
  it("come whole at any size, to curl by HTTP/1.1 and HTTP/2", function(t)
    local contents = { empty = "", small = "s", large = LARGE }
    local _, _, listener = site(t, contents)
    for _, version in ipairs { "--http1.1", "--http2-prior-knowledge" } do
      for name, content in pairs(contents) do
        bytes.assert_equal(
          content,
          process.curl("-f", version, listener.address .. "/" .. name).stdout
        )
      end
    end
  end)

  it("come whole when there are more than memory keeps", function(t)
    local contents = {}
    for i = 1, 50 do
      contents["medium" .. i] = LARGE:sub(i, i + 60000)
    end
    local client = site(t, contents)
    tw.await_sleep(40) -- long enough for the files to be remembered
    for _ = 1, 2 do
      for name, content in pairs(contents) do
        bytes.assert_equal(content, get(client, "/" .. name).body)
      end
    end
  end)

  it("have the media type of their extension", function(t)
    local types = {
      ["a.HTML"] = "text/html; charset=utf-8",
      ["é b.wasm"] = "application/wasm",
      ["a.epub"] = "application/epub+zip",
      ["a.own"] = "text/x-own",
      ["html"] = "application/octet-stream",
    }
    local client = site(t, types, { types = { own = "text/x-own" }, cache_control = "no-cache" })
    for name, expected in pairs(types) do
      local headers = get(client, "/" .. http.escape(name)).headers
      assert.same({ expected, "no-cache" }, { headers["content-type"], headers["cache-control"] })
    end
  end)

  it("have an index for a folder, reached by a redirect that names no host", function(t)
    local client = site(t, { ["index.html"] = "top", ["a:b/index.html"] = "in", ["\\x/f"] = "" })
    assert.equal("top", get(client, "/").body)
    assert.equal("in", get(client, "/a:b/").body)
    assert.equal("./a:b/?q=1", get(client, "/a:b?q=1").headers.location)
    assert.equal("./\\x/", get(client, "/\\x").headers.location)
    assert.same({ 404, 404 }, { get(client, "//a:b").status, get(client, "/%5Cx/").status })
    assert.equal(404, get(site(t, { ["index.html"] = "" }, { index = false }), "/").status)
  end)

  it("take GET and HEAD only", function(t)
    local client = site(t)
    client:write(client_of.head "HEAD /a.txt")
    assert.equal("10", client_of.read_head(client).headers["content-length"])
    local response = client_of.exchange(client, client_of.post("/a.txt", "x"))
    assert.same({ 405, "GET, HEAD, OPTIONS" }, { response.status, response.headers.allow })
  end)

  it("can stand under a route", function(t)
    local folder = t:folder { ["d/index.html"] = "in", [".env"] = "x" }
    local client = client_of.serve(t, http.router():get("/:v/*any", http.static(folder.path)))
    assert.equal("in", get(client, "/1/d/").body)
    assert.equal("./d/", get(client, "/1/d").headers.location)
    assert.same(
      { 404, 404 },
      { get(client, "/1/.env").status, get(client, "/1//etc/passwd").status }
    )
  end)

  for _, symlinks in ipairs { true, false } do
    it(("never leave the root or block, with symlinks = %s"):format(symlinks), function(t)
      local hidden = { [".env"] = "SECRET", ["d/.git/config"] = "SECRET", ["d/f"] = "SECRET" }
      hidden[".well-known/.key"], hidden[".well-known/acme"] = "SECRET", "token"
      local client, folder, listener = site(t, hidden, { symlinks = symlinks })
      local healthy = t:bystander(listener, bystander.http "/a.txt")
      link(folder, "../secret", "up")
      link(folder, "..", "parent")
      link(folder, folder.path .. "/secret", "absolute")
      link(folder, "loop", "loop")
      link(folder, "../secret", "a.txt.gz")
      link(folder, "a.txt", "inside")
      process.output { "mkfifo", folder.path .. "/public/fifo" }
      local paths = [[/../secret /%2e%2e/secret /d/..%2f..%2fsecret /d%2Ff /a.txt%00 /up /absolute
        /parent/secret /loop /fifo /.env /%2eenv /d/.git/config /.well-known/.key /a.txt/
        /.well-known/../.env /.well-known/../../secret]]
      paths = ("%s %s /%s/secret"):format(paths, ("/long"):rep(1000), folder.path)
      for path in paths:gmatch "%S+" do
        local options = { "--path-as-is", "-w", "%{http_code}", listener.address .. path }
        assert.matches(
          "^[%a ]+\n40[04]$",
          process.curl(table.unpack(options)).stdout,
          nil,
          nil,
          path
        )
      end
      assert.equal("0123456789", get(client, "/a.txt", "Accept-Encoding: gzip").body)
      assert.equal("token", get(client, "/.well-known/acme").body)
      assert.equal(symlinks and 200 or 404, get(client, "/inside").status)
      healthy:check()
    end)
  end

  it("show every change at once", function(t)
    local client, folder = site(t)
    for round = 1, 6 do
      tw.await_sleep(round % 2 * 40) -- long enough for the file to be remembered
      local before = get(client, "/a.txt")
      folder:write("public/a.txt", "version " .. round)
      assert.equal("version " .. round, get(client, "/a.txt").body)
      if round % 2 == 1 then
        assert.equal(200, get(client, "/a.txt", "If-None-Match: " .. before.headers.etag).status)
      end
    end
    tw.await_sleep(40)
    get(client, "/a.txt")
    os.remove(folder.path .. "/public/a.txt")
    link(folder, "../secret", "a.txt")
    assert.equal(404, get(client, "/a.txt").status)
  end)

  it("follow a root that is switched to another folder", function(t)
    local folder = t:folder { ["one/f"] = "1", ["two/f"] = "2" }
    assert(lfs.link("one", folder.path .. "/current", true))
    local client = client_of.serve(t, http.static(folder.path .. "/current"))
    tw.await_sleep(40)
    assert.equal("1", get(client, "/f").body)
    assert(lfs.link("two", folder.path .. "/next", true))
    assert(os.rename(folder.path .. "/next", folder.path .. "/current"))
    assert.equal("2", get(client, "/f").body)
  end)

  it("answer conditions in the order of RFC 9110", function(t)
    local client, folder = site(t)
    lfs.touch(folder.path .. "/public/a.txt", 784111777)
    local headers = get(client, "/a.txt").headers
    local tag, date = headers.etag, "Sun, 06 Nov 1994 08:49:37 GMT"
    assert.equal(date, headers["last-modified"])
    for _, case in ipairs {
      { 304, 'If-None-Match: "x", W/' .. tag },
      { 304, "if-none-match: *" },
      { 200, 'If-None-Match: "x"', "If-Modified-Since: " .. date },
      { 304, "If-Modified-Since: " .. date },
      { 304, "If-Modified-Since: Sunday, 06-Nov-94 08:49:37 GMT" },
      { 304, "If-Modified-Since: Sun Nov  6 08:49:37 1994" },
      { 200, "If-Modified-Since: Sun, 06 Nov 1994 08:49:36 GMT" },
      { 200, "If-Modified-Since: yesterday" },
      { 200, "If-Match: " .. tag, "If-Unmodified-Since: Sat, 05 Nov 1994 08:49:37 GMT" },
      { 412, "If-Match: W/" .. tag },
      { 412, "If-Unmodified-Since: Sat, 05 Nov 1994 08:49:37 GMT" },
      { 206, "Range: bytes=1-", "If-Range: " .. tag },
      { 206, "Range: bytes=1-", "If-Range: " .. date },
      { 200, "Range: bytes=1-", "If-Range: W/" .. tag },
      { 200, "Range: bytes=1-", "If-Range: Sat, 05 Nov 1994 08:49:37 GMT" },
    } do
      assert.equal(case[1], get(client, "/a.txt", table.unpack(case, 2)).status, case[2])
    end
  end)

  it("read back every date that they write", function()
    local fields, random = require "tidewheel.http.message.fields", bytes.random(9110)
    for _ = 1, 2000 do
      local time = random(0, 1 << 33)
      assert.equal(time, fields.time(fields.date(time)))
    end
  end)

  it("give a range, or the whole for ranges that overlap or are many", function(t)
    local client, _, listener = site(t, { large = LARGE })
    local healthy = t:bystander(listener, bystander.http "/a.txt")
    tw.await_sleep(40)
    for field, expected in pairs {
      ["2-4"] = "206 bytes 2-4/10 234",
      ["7-"] = "206 bytes 7-9/10 789",
      ["-2"] = "206 bytes 8-9/10 89",
      ["-99"] = "206 bytes 0-9/10 0123456789",
      ["9-99999999999999999999999"] = "206 bytes 9-9/10 9",
      ["1-1, 50-"] = "206 bytes 1-1/10 1",
      ["10-"] = "416 bytes */10 Range Not Satisfiable\n",
      ["-0"] = "416 bytes */10 Range Not Satisfiable\n",
      ["4-2"] = "200 nil 0123456789",
      ["x"] = "200 nil 0123456789",
      ["0-5,5-9"] = "200 nil 0123456789",
      [("0-,"):rep(1000)] = "200 nil 0123456789",
    } do
      local got = get(client, "/a.txt", "Range: bytes=" .. field)
      assert.equal(
        expected,
        ("%d %s %s"):format(got.status, got.headers["content-range"], got.body)
      )
    end
    local many = ("x"):rep(17):gsub("()x", "%1-%1,")
    assert.equal(200, get(client, "/large", "Range: bytes=" .. many).status)
    assert.equal(206, get(client, "/large", "Range: bytes=" .. many:gsub("17%-17,", "")).status)
    healthy:check()
  end)

  it("give several ranges as parts", function(t)
    local got = get(site(t, { large = LARGE }), "/large", "Range: bytes=0-49999,-1")
    local boundary = "\r\n--"
      .. got.headers["content-type"]:match "^multipart/byteranges; boundary=(%x+)$"
    local head = boundary .. "\r\ncontent-type: application/octet-stream\r\ncontent-range: bytes "
    local first = head .. "0-49999/100000\r\n\r\n" .. LARGE:sub(1, 50000)
    local second = head .. "99999-99999/100000\r\n\r\n" .. LARGE:sub(-1)
    bytes.assert_equal(first .. second .. boundary .. "--\r\n", got.body)
  end)

  it("let curl resume a download", function(t)
    local _, folder, listener = site(t, { large = LARGE })
    local saved = folder:write("saved", LARGE:sub(1, 777))
    assert.equal(0, process.curl("-C", "-", "-o", saved, listener.address .. "/large").status)
    bytes.assert_equal(LARGE, require("spec.support.files").read(saved))
  end)

  it("end the connection if a file shrinks while it is sent", function(t)
    local _, folder, listener = site(t, { huge = "" })
    local path = folder.path .. "/public/huge"
    process.output { "truncate", "-s", "1G", path }
    local healthy = t:bystander(listener, bystander.http "/a.txt")
    local client = t:connect(listener)
    client:write(client_of.head "GET /huge")
    assert.equal(tostring(1 << 30), client_of.read_head(client).headers["content-length"])
    process.output { "truncate", "-s", "0", path }
    healthy:check()
    assert.is_true(#client:read_all() < 1 << 30)
    t:expect_log "a file shrank"
  end)

  it("use a compressed copy that is fresh, for a client that takes it", function(t)
    local copies =
      { ["a.txt.gz"] = "GZ", ["a.txt.br"] = "BR", ["b.txt"] = "b", ["b.txt.gz"] = "old" }
    local client, folder = site(t, copies)
    lfs.touch(folder.path .. "/public/b.txt.gz", 1)
    local tags = {}
    for accepted, expected in pairs {
      ["gzip, br"] = "br BR",
      ["GZIP;q=0.5, br;q=0"] = "gzip GZ",
      ["*, br ; q=0.0"] = "gzip GZ",
      ["identity"] = "nil 0123456789",
    } do
      local got = get(client, "/a.txt", "Accept-Encoding: " .. accepted)
      assert.equal(expected, ("%s %s"):format(got.headers["content-encoding"], got.body))
      assert.equal("accept-encoding", got.headers.vary)
      assert.equal("text/plain; charset=utf-8", got.headers["content-type"])
      assert.equal(tags[got.headers.etag] or expected, expected)
      tags[got.headers.etag] = expected
    end
    assert.equal("b", get(client, "/b.txt", "Accept-Encoding: gzip").body)
  end)

  it("make a page that Chromium styles and runs", function(t)
    local _, _, listener = site(t, {
      ["d/index.html"] = '<link rel=stylesheet href="s.css"><script type=module src="m.mjs"></script>',
      ["d/s.css"] = "body { z-index: 42 }",
      ["d/m.mjs"] = "document.body.append('é=' + getComputedStyle(document.body).zIndex)",
    })
    assert.matches("é=42", process.chromium("http://" .. listener.address .. "/d"))
  end)

  it("need a folder", function(t)
    assert.matches("no such file", loop.raised(http.static, t:folder().path .. "/nowhere"))
    assert.matches("not a folder", loop.raised(http.static, t:file ""))
  end)
end)
