--- The default limits on what a client sends. A row's `input(amount)` is `taken` at its `limit` and
--- `refused` at `past`, by default one more. At `far` it is `cut_off`, by default refused likewise.
local bytes = require "spec.support.bytes"
local h2 = require "spec.support.http2"
local http = require "spec.support.http"
local nntp = require "spec.nntp.support"
local site = require "spec.faults.limits.site"
local websocket = require "spec.support.websocket"
local zlib = require "zlib"

local KiB, MiB, head, post = bytes.KiB, bytes.MiB, http.head, http.post

local FLOOD = 32 * MiB
local RAW, GZIP = -15, 31

local rows = {}

---A protocol has a `listener`, what input that is `taken` gets, and `answer(client)`, which reads
---what the input got. `open(peer)` may begin the connection and give another client.
local function add(protocol, list)
  for _, row in ipairs(list) do
    rows[#rows + 1] = setmetatable(row, { __index = protocol })
    row.name = protocol.name .. ": " .. row[1]
    row.past, row.far = row.past or row.limit + 1, row.far or FLOOD
    row.cut_off = row.cut_off or row.refused
  end
end

---`string.rep` copies a short text once for each repeat.
local function times(text, count) return text:rep(1024):rep(count // 1024) .. text:rep(count % 1024) end

---`text`, with its "~" stretched so that the whole has `size` bytes.
local function padded(text, size, filler)
  local before, after = text:match "^(.-)~(.*)$"
  return before .. times(filler or "x", size - #before - #after) .. after
end

local function deflate(text, format)
  return (zlib.deflate(1, format)(text, format == GZIP and "finish" or "sync"))
end

local function first_word(client) return (client:read_line() or "closed"):match "%S+" end

---Reads answers up to one whose first word is not in `passed`.
local function word_after(passed)
  return function(client)
    local word
    repeat
      word = first_word(client)
    until not passed:find(word, 1, true)
    return word
  end
end

add({ name = "lines", listener = site.LINES, taken = "taken", answer = first_word }, {
  {
    "max_line",
    limit = 64 * KiB,
    input = function(size) return times("x", size) .. "\r\n" end,
    refused = "too_long",
  },
  {
    "max_skip", -- it holds only for a line that has yet to end
    limit = MiB,
    input = function(size) return times("x", size) .. (size <= MiB and "\nnext\n" or "") end,
    answer = word_after "too_long",
    refused = "closed",
  },
  {
    "a PROXY header",
    listener = site.BALANCED,
    limit = 107,
    input = function(size) return padded("PROXY UNKNOWN~\r\n", size, " ") .. "hello\r\n" end,
    refused = "closed",
  },
})

local function status(client) return http.read(client).status end

local function chunked(body) return head("POST /", "Transfer-Encoding: chunked") .. body end

local function fields(count) return times("X: y\r\n", count) end

add({ name = "HTTP/1", listener = site.HTTP, taken = 200, answer = status }, {
  {
    "max_line",
    limit = 8 * KiB,
    input = function(size) return padded("GET /?~ HTTP/1.1", size) .. "\r\nHost: a\r\n\r\n" end,
    refused = 414,
  },
  {
    "max_head",
    limit = 32 * KiB,
    input = function(size) return padded(head("GET /", "X: ~"), size) end,
    refused = 431,
  },
  {
    "max_fields",
    limit = 100,
    far = FLOOD // 6,
    input = function(count) return head("GET /", fields(count - 2) .. "X: y") end,
    refused = 431,
  },
  {
    "max_body, by its length",
    limit = MiB,
    input = function(size) return post("/", times("x", size)) end,
    refused = 413,
  },
  {
    "max_body, in chunks of one byte",
    limit = MiB,
    far = FLOOD // 6,
    input = function(size) return chunked(times("1\r\nx\r\n", size) .. "0\r\n\r\n") end,
    refused = 413,
  },
  {
    "max_body, inflated",
    limit = MiB,
    input = function(size)
      return post("/gzip", deflate(times("x", size), GZIP), "Content-Encoding: gzip")
    end,
    refused = 413,
  },
  {
    "max_chunk_line",
    limit = 256,
    input = function(size) return chunked(padded("0;~", size) .. "\r\n\r\n") end,
    refused = 400,
  },
  {
    "max_head, in trailers",
    limit = 32 * KiB,
    input = function(size) return chunked("0\r\n" .. padded("X: ~\r\n\r\n", size)) end,
    refused = 431,
  },
  {
    "max_fields, in trailers",
    limit = 100,
    far = FLOOD // 6,
    input = function(count) return chunked("0\r\n" .. fields(count) .. "\r\n") end,
    refused = 431,
  },
  {
    "a body that the app leaves unread",
    limit = 64 * KiB,
    far = MiB,
    input = function(size) return post("/ignore", times("x", size)) .. head "GET /" end,
    answer = function(client) return status(client) == 200 and first_word(client) end,
    taken = "HTTP/1.1",
    refused = "closed",
  },
  {
    "levels of JSON",
    limit = 100,
    far = MiB // 2,
    input = function(depth) return post("/json", times("[", depth) .. times("]", depth)) end,
    refused = 400,
  },
})

local PART = '--XX\r\nContent-Disposition: form-data; name="a"%s\r\n\r\n%s\r\n'
local FIELD, FILE = PART:format("", ""), PART:format('; filename="a"', "x")
local PART_HEAD = '\r\nContent-Disposition: form-data; name="a"\r\n\r\n'

local function encoded(body)
  return post("/form", body, "Content-Type: application/x-www-form-urlencoded")
end

local function multipart(parts)
  return post("/form", parts .. "--XX--", "Content-Type: multipart/form-data; boundary=XX")
end

add({ name = "a form", listener = site.HTTP, taken = 200, refused = 413, answer = status }, {
  {
    "max_parts, URL-encoded",
    limit = 1000,
    far = MiB // 2,
    input = function(count) return encoded(times("a&", count)) end,
  },
  {
    "max_text, URL-encoded",
    limit = MiB,
    input = function(size) return encoded(padded("a=~", size)) end,
  },
  {
    "max_parts",
    limit = 1000,
    far = FLOOD // #FIELD,
    input = function(count) return multipart(times(FIELD, count)) end,
  },
  {
    "max_files",
    limit = 20,
    far = FLOOD // #FILE,
    input = function(count) return multipart(times(FILE, count)) end,
  },
  {
    "max_text",
    limit = MiB,
    input = function(size) return multipart(padded(PART:format("", "~"), size)) end,
  },
  {
    "the head of a part",
    limit = 8 * KiB,
    input = function(size)
      return multipart("--XX" .. padded("\r\nX: ~" .. PART_HEAD, size) .. "\r\n")
    end,
    refused = 400,
  },
})

local GET, CALM = h2.request "GET /", "ENHANCE_YOUR_CALM"

---The status or reset of the last request, or else the error that ends the connection.
local function h2_answer(client)
  local stream = client:stream(client.next_id - 2)
  client:await(function() return stream.heads[1] or stream.reset or client.goaways[1] end)
  return stream.heads[1] and stream.heads[1].status or stream.reset or client.goaways[1].code
end

local function request(client, block, open) return h2.headers(client:new_stream().id, block, open) end

---`count` requests whose bodies never come, each followed by `after(id)`, and then a whole one.
local function after_open_requests(client, count, after)
  local frames, block = {}, h2.request "POST /never"
  for i = 1, count do
    frames[i] = request(client, block, true) .. (after and after(client.next_id - 2) or "")
  end
  return table.concat(frames) .. request(client, GET)
end

---A head of `size` bytes, as HTTP/1.1 would have it, in which one field is named again and again.
local function expanding(size)
  local indexed = "\64" .. h2.literal "x" .. h2.literal(times("x", 4000))
  local rest = size - #head "GET /" - #"y: \r\n"
  return GET
    .. indexed
    .. times("\190", rest // 4005 - 1)
    .. h2.fields("y", times("y", rest % 4005))
end

add({ name = "HTTP/2", listener = site.HTTP, taken = 200, open = h2.client, answer = h2_answer }, {
  {
    "max_line",
    limit = 8 * KiB,
    input = function(size, client)
      return request(client, h2.request(padded("GET /?~", size - #" HTTP/2.0")))
    end,
    refused = 414,
    cut_off = "COMPRESSION_ERROR",
  },
  {
    "max_head, expanded",
    limit = 32 * KiB,
    far = 256 * MiB,
    input = function(size, client) return request(client, expanding(size)) end,
    refused = 431,
    cut_off = CALM,
  },
  {
    "max_fields",
    limit = 100,
    far = FLOOD // 5,
    input = function(count, client)
      return request(client, GET .. times(h2.fields("x", "y"), count - 1))
    end,
    refused = 431,
    cut_off = CALM,
  },
  {
    "one field",
    limit = 64 * KiB,
    input = function(size, client) return request(client, GET .. h2.fields("x", times("x", size))) end,
    taken = 431,
    refused = "COMPRESSION_ERROR",
  },
  {
    "max_continuations",
    limit = 8,
    far = FLOOD // 9,
    input = function(count, client)
      local id = client:new_stream().id
      return h2.frame("HEADERS", h2.END_STREAM, id, GET)
        .. times(h2.frame("CONTINUATION", 0, id), count - 1)
        .. h2.frame("CONTINUATION", h2.END_HEADERS, id)
    end,
    refused = CALM,
  },
  {
    "max_body, with no length",
    limit = MiB,
    input = function(size, client)
      local stream = client:open "POST /"
      client:upload(stream, times("x", size - 1))
      client:await(function() return stream.window > 0 or stream.ended end)
      return h2.frame("DATA", h2.END_STREAM, stream.id, "x")
    end,
    refused = 413,
  },
  {
    "max_streams",
    limit = 100,
    far = 20000,
    input = function(count, client) return after_open_requests(client, count - 1) end,
    refused = "REFUSED_STREAM",
    cut_off = CALM,
  },
  {
    "max_streams, each with a body that fills its window",
    limit = 100,
    far = FLOOD // (64 * KiB),
    input = function(count, client)
      local function body(id) return h2.frame("DATA", 0, id, times("x", 16383)):rep(4) end
      return after_open_requests(client, count - 1, body)
    end,
    refused = "REFUSED_STREAM",
  },
  -- These two allowances grow back with time, so their edge is not sharp.
  {
    "max_resets",
    limit = 1000,
    past = 1200,
    far = 20000,
    input = function(count, client) return after_open_requests(client, count, h2.reset) end,
    refused = CALM,
  },
  {
    "max_idle_frames",
    limit = 995,
    past = 1200,
    far = FLOOD // 17,
    input = function(count, client)
      return times(h2.frame("PING", 0, 0, "12345678"), count) .. request(client, GET)
    end,
    refused = CALM,
  },
})

local BINARY, FIRST, MORE, LAST, COMPRESSED = websocket.BINARY, 0x02, 0x00, 0x80, 0x40

add({
  name = "WebSocket",
  listener = site.HTTP,
  limit = MiB,
  taken = "taken",
  refused = 1009,
  open = function(client)
    return (websocket.open(client, "/socket", "Sec-WebSocket-Extensions: permessage-deflate"))
  end,
  answer = function(client)
    local first, payload = websocket.read(client)
    return first == websocket.CLOSE and (">I2"):unpack(payload) or payload
  end,
}, {
  {
    "max_message",
    input = function(size) return websocket.frame(BINARY, "", size) .. times("x", size) end,
  },
  {
    "max_message, in fragments of 16 bytes",
    input = function(size)
      return websocket.frame(FIRST, "")
        .. times(websocket.frame(MORE, times("x", 16)), size // 16)
        .. websocket.frame(LAST, times("x", size % 16))
    end,
  },
  {
    "max_message, inflated",
    input = function(size)
      return websocket.frame(BINARY | COMPRESSED, deflate(times("x", size), RAW):sub(1, -5))
    end,
  },
  {
    "a ping",
    limit = 125,
    input = function(size) return websocket.frame(websocket.PING, "", size) .. times("x", size) end,
    answer = function(client)
      local first, payload = websocket.read(client)
      return first == websocket.PONG and "taken" or (">I2"):unpack(payload)
    end,
    refused = 1002,
  },
})

local posts = 0

---An article with six fields, less the dot that ends it.
local function article(more, body)
  posts = posts + 1
  return nntp.article("post" .. posts, more, body)
end

local function posting(text) return "POST\r\n" .. text .. ".\r\n" end

local function post_of(size) return posting(padded(article(nil, "~\r\n"), size)) end

local function command_of(size) return padded("DATE~\r\n", size, " ") end

local function last_answer(client)
  local line = client:read_line() or "closed"
  if line:find "^340 " then return last_answer(client) end
  return line:match "^441 (.*)" or line:match "%S+"
end

local function compressing_reader(peer)
  local client = nntp.client(peer)
  client:compress()
  return client
end

local function compressed(make)
  return function(size) return deflate(make(size), RAW) end
end

local TOO_LARGE = "It is over 1048576 bytes"

add(
  { name = "NNTP", listener = site.NNTP, taken = "240", open = nntp.client, answer = last_answer },
  {
    {
      "max_line",
      limit = 512,
      input = command_of,
      taken = "111",
      refused = "501",
      cut_off = "closed",
    },
    {
      "max_skip",
      limit = 512 + require("tidewheel.nntp.commands").LONGEST_ALLOWANCE + 4 * KiB,
      input = function(size) return command_of(size) .. "DATE\r\n" end,
      answer = word_after "501",
      taken = "111",
      refused = "closed",
    },
    { "max_article", limit = MiB, input = post_of, refused = TOO_LARGE },
    {
      "max_article_skip", -- it holds only for an article that has yet to end
      limit = 65 * MiB,
      far = 80 * MiB,
      input = function(size)
        return size <= 65 * MiB and post_of(size) or "POST\r\n" .. times("x", size)
      end,
      taken = TOO_LARGE,
      refused = "closed",
    },
    {
      "max_article_head",
      limit = 128 * KiB,
      far = MiB - KiB,
      input = function(size)
        return posting(padded(article({ To = "~" }, ""), size + 2) .. "Text.\r\n")
      end,
      refused = "Its header is too large",
    },
    {
      "max_article_fields",
      limit = 1000,
      far = 20000,
      input = function(count) return posting(fields(count - 6) .. article()) end,
      refused = "It has too many fields",
    },
    {
      "max_article_groups",
      limit = 100,
      far = 18000,
      input = function(count)
        return posting(
          article { Newsgroups = times("x", count - 1):gsub("()x", "g%1,") .. "demo.one" }
        )
      end,
      refused = "It names too many groups",
    },
    {
      "max_login_failures",
      limit = 2,
      far = 100000,
      input = function(count)
        return times("AUTHINFO USER a\r\nAUTHINFO PASS b\r\n", count) .. "DATE\r\n"
      end,
      answer = word_after "381 481",
      taken = "111",
      refused = "closed",
    },
    {
      "max_line, inflated",
      limit = 512,
      open = compressing_reader,
      input = compressed(command_of),
      taken = "111",
      refused = "501",
      cut_off = "closed",
    },
    {
      "max_article, inflated",
      limit = MiB,
      far = 80 * MiB,
      open = compressing_reader,
      input = compressed(post_of),
      refused = TOO_LARGE,
      cut_off = "closed",
    },
  }
)

add({ name = "frames", listener = site.FRAMES, taken = "taken", answer = first_word }, {
  {
    "max_frame",
    limit = MiB,
    input = function(size) return padded("~\r\n", size) end,
    refused = "too_long",
  },
})

local ENVELOPE = "LHLO mx\r\nMAIL FROM:<>\r\n"

add({ name = "LMTP", listener = site.LMTP, taken = "252" }, {
  {
    "max_line",
    limit = 2 * KiB,
    input = function(size) return padded("VRFY ~\r\n", size) end,
    answer = word_after "220",
    refused = "500",
  },
  {
    "max_recipients",
    limit = 1000,
    far = 20000,
    input = function(count) return ENVELOPE .. times("RCPT TO:<list>\r\n", count) .. "VRFY\r\n" end,
    answer = function(client)
      local code
      repeat
        code = first_word(client):sub(1, 3)
      until code ~= "220" and code ~= "250"
      return code
    end,
    refused = "452",
  },
})

local function search(query) return head("GET /archive/demo.one/?q=" .. query) end

add({ name = "routes", listener = site.ROUTES, taken = 200, answer = status }, {
  {
    "a route's max_body",
    limit = 4 * KiB,
    input = function(size) return post("/", times("x", size)) end,
    refused = 413,
  },
  {
    "the words of a search",
    limit = 256,
    far = 2000,
    input = function(count) return search(times("x+", count)) end,
    refused = 400,
  },
  {
    "the brackets of a search",
    limit = 8,
    far = 4000,
    input = function(count) return search(times("(", count) .. "x") end,
    refused = 400,
  },
})

return rows
