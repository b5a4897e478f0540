local client = require "tidewheel.http.client"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local side = require "spec.support.http"
local tw = require "tidewheel"
local upstream = require "spec.support.upstream"

local it = loop.wrap(it)
local ok, last = upstream.ok, upstream.last
local CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

---Each has the body "ebb".
local SLOPPY = {
  ok("ebb", "A: 1", " folded"),
  (ok("ebb"):gsub("\r", "")),
  (ok("ebb"):gsub("\r\n\r\n", "\n\r\n")),
  (ok("ebb"):gsub("200 OK", "999 Denied")),
  (ok("ebb"):gsub("200 OK", " 200  O\1K")),
  (ok("ebb"):gsub("200 OK", "200\tOK")),
  ok("ebb", "Content-Length: 3"),
  (ok("ebb"):gsub("3", "3, 03")),
  ok("ebb", "A : 1"),
  ok("ebb", "Not a name: 1"),
  ok("ebb", "A: 1\0012\r3"),
  ok("ebb", "Transfer-Encoding: identity"),
  ("HTTP/1.1 102 Processing\r\n\r\n"):rep(20) .. ok "ebb",
  "HTTP/1.1 103 Early Hints\nLink: </a>\n\n" .. ok "ebb",
  CHUNKED:gsub("\r\n\r", "\r\nTransfer-Encoding: chunked%0") .. "3\r\nebb\r\n0\r\n\r\n",
  CHUNKED .. "3  \r\nebb\r\n0 \r\n\r\n",
  CHUNKED .. "1;\r\ne\r\n2 ; a=b \r\nbb\r\n0\r\n\r\n",
  CHUNKED .. "1\ne\n2\nbb\n0\n\n",
  CHUNKED .. "3\r\nebb\r\n0\r\nA: 1\r\n folded\nB : 2\r\n\r\n",
}

describe("a sloppy response", function()
  it("is read as curl reads it, and is passed on well formed", function(t)
    for _, text in ipairs(SLOPPY) do
      local url, seen = upstream.scripted(t, { text, text, last(text) })
      assert.equal("ebb", assert(client.get(url)).body, text)
      assert.equal("ebb", side.get(side.serve(t, http.proxy(url)), "/").body, text)
      assert.equal(1, seen.connections, text)
      assert.equal("ebb", process.curl(url).stdout, text)
    end
  end)

  it("keeps its fields, in any letter case", function(t)
    local url = upstream.scripted(t, { ok("", "A: 1", "\t 2", "B : 3", "Content-Length: 0") })
    local response = assert(client.get(url))
    local headers = response.headers
    assert.same({ "1 2", "3", "0" }, { headers.A, headers.b, headers["Content-Length"] })
  end)

  it("is refused if its body could end in two places", function(t)
    for _, text in ipairs {
      (ok("ebb"):gsub("3", "3, 2")),
      (ok("ebb"):gsub("3", "3,")),
      (ok("ebb"):gsub("3", "+3")),
      (ok("ebb"):gsub("Length", "Length ")),
      (ok("ebb", "Transfer-Encoding: chunked"):gsub("\r", "")),
      ok("ebb", "Transfer-Encoding : chunked"),
      CHUNKED:gsub("chunked", "chunked, gzip") .. "0\r\n\r\n",
      CHUNKED:gsub("1%.1", "1.0") .. "0\r\n\r\n",
    } do
      assert.equal("bad_reply", loop.code(client.get((upstream.scripted(t, { text })))), text)
    end
  end)

  it("may say anything of the length of a body that it cannot have", function(t)
    local text = "HTTP/1.1 304 Same\r\nContent-Length: -1\r\nTransfer-Encoding: gzip\r\n\r\n"
    local url, seen = upstream.scripted(t, { text, ok "ebb" })
    assert.equal(304, assert(client.get(url)).status)
    assert.same({ "ebb", 1 }, { client.get(url).body, seen.connections })
  end)
end)

describe("a streamed response", function()
  it("loses nothing to a read that is cancelled at any byte", function(t)
    for head, body in pairs {
      ["HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\n"] = "AAAABBBB",
      ["HTTP/1.0 200 OK\r\n\r\n"] = "AAAABBBB",
      [CHUNKED] = "4\r\nAAAA\r\n4 \nBBBB\n0\r\nA: 1\r\n\r\n",
    } do
      for cut = 0, #body - 1 do
        local cancelled = tw.future()
        local url = upstream.scripted(t, {
          function(conn)
            conn:write(head, body:sub(1, cut))
            cancelled:await()
            last(body:sub(cut + 1))(conn)
          end,
        })
        local response <close>, got = assert(client.get(url, { stream = true })), ""
        repeat
          local in_time, piece = pcall(tw.with_timeout, 1, response.read, response)
          got = got .. (in_time and assert(piece) or "")
        until not in_time
        cancelled:resolve()
        for piece in response do
          got = got .. piece
        end
        assert.equal("AAAABBBB", got)
      end
    end
  end)

  it("is not changed by fields of the caller's", function(t)
    local url = upstream.scripted(t, { ok("ebb", "A: 1") })
    local response <close> = assert(client.get(url, { stream = true }))
    response.head, response.call, response.max_body, response.read = 1, 1, 1, true
    assert.same({ "1", "ebb" }, { response:header "a", response() })
  end)
end)
