--- Servers for the HTTP client and the proxy to talk to.
local http = require "tidewheel.http"

local upstream = {}

---Serves an app until the spec ends, and returns its URL.
function upstream.app(t, app, options)
  local listener = t:own(http.listen("127.0.0.1:0", app, options))
  return (options and options.tls and "https://" or "http://") .. listener.address
end

---An app that answers with what it was sent.
function upstream.mirror(req)
  local seen = { method = req.method, target = req.target, peer = req.peer }
  seen.headers, seen.body = req.headers, req:body()
  return http.json(seen)
end

local function read_head(conn)
  local lines = {}
  repeat
    local line = conn:read_line()
    if not line then return nil end
    lines[#lines + 1] = line
  until line == ""
  return table.concat(lines, "\n")
end

---Gives each request the next of `replies`: bytes to send, or a function of the connection.
---Returns its URL, and a table of `heads` and of the count of `connections`.
function upstream.scripted(t, replies, options)
  local seen = { heads = {}, connections = 0 }
  local listener = t:listen(function(conn)
    seen.connections = seen.connections + 1
    for head in read_head, conn do
      table.insert(seen.heads, head)
      local reply = assert(replies[#seen.heads], "one request too many")
      if type(reply) == "string" then
        conn:write(reply)
      else
        reply(conn)
      end
    end
  end, options)
  return (options and options.tls and "https://" or "http://") .. listener.address, seen
end

---A whole response with a length.
function upstream.ok(body, ...)
  local head = table.concat({ "HTTP/1.1 200 OK", "Content-Length: " .. #body, ... }, "\r\n")
  return head .. "\r\n\r\n" .. body
end

---A reply that sends `text`, and then ends the connection with `ending`: "close" or "abort".
function upstream.last(text, ending)
  return function(conn)
    conn:write(text)
    conn:flush()
    conn[ending or "close"](conn)
  end
end

return upstream
