--- A protocol under test. It listens on a Unix socket of its own, so it takes no port.
local Jar = require "tidewheel.testing.jar"
local fuzz = require "tidewheel.testing.fuzz"
local http = require "tidewheel.testing.http"
local tw = require "tidewheel"

---Only the server's deadlines are under test.
local CLIENT_LIMITS =
  { idle_timeout = false, line_timeout = false, send_timeout = false, max_line = "16MiB" }

---On the virtual clock, the shortest sleep ends only once the server has done all it can.
local PAUSE = 0.001

---@class tw.TestServer
---@field address string
---@field private test tw.Test
---@field private jar? tw.TestJar
local Server = { __name = "tw.TestServer" }
Server.__index = Server

---@param test tw.Test
---@param handler tw.Handler
---@param options? tw.ListenOptions
---@return tw.TestServer
function Server.new(test, handler, options)
  local reserved = os.tmpname()
  test:defer(function() os.remove(reserved) end)
  local listener = test:own(tw.listen("unix:" .. reserved .. ".sock", handler, options))
  return setmetatable({ test = test, address = listener.address }, Server)
end

---A client's connection, which is closed when the test ends.
---@async
---@param tls? tw.TlsOptions
---@return tw.Connection
function Server:connect(tls)
  return self.test:own(tw.connect(self.address, { limits = CLIENT_LIMITS, tls = tls }))
end

---@async
---@param client tw.Connection
local function send_pieces(client, pieces)
  for _, piece in ipairs(pieces) do
    if not (client:write(piece) and client:flush()) then return end
    tw.await_sleep(PAUSE)
  end
  client:shutdown()
end

---Sends each piece by itself on a new connection, ends the input, and returns all the output.
---@async
---@param ... string
---@return string
function Server:exchange(...) return self:converse { ... } end

---@async
---@private
---@param pieces string[]
function Server:converse(pieces)
  local client <close> = self:connect()
  ---@async
  return tw.nursery(function(nursery)
    nursery:spawn(send_pieces, client, pieces)
    return http.read_to_end(client)
  end)
end

local function around(text, position)
  return ("%q"):format(text:sub(math.max(1, position - 30), position + 30)):gsub("\n", "n")
end

local function check_same(expected, output, how)
  if output == expected then return end
  local at = 1
  while output:byte(at) == expected:byte(at) do
    at = at + 1
  end
  local text = "with the input %s, the output differs at byte %d: %s, not %s"
  error(text:format(how, at, around(output, at), (around(expected, at))), 0)
end

---Sends `input` whole, then cut in two after each byte, then a byte at a time. Raises unless the
---output is always the same, and returns that output.
---@async
---@param input string
---@param normalize? fun(output: string): string # removes what may vary, such as a time
---@return string
function Server:replay(input, normalize)
  normalize = normalize or tostring
  local expected, bytes = normalize(self:exchange(input)), {}
  for cut = 1, #input - 1 do
    local output = normalize(self:exchange(input:sub(1, cut), input:sub(cut + 1)))
    check_same(expected, output, "cut after byte " .. cut)
  end
  for i = 1, #input do
    bytes[i] = input:sub(i, i)
  end
  check_same(expected, normalize(self:converse(bytes)), "sent a byte at a time")
  return expected
end

---Sends seeded conversations of valid and broken frames. Raises with the first that makes the
---handler log an error.
---@async
---@param frame tw.Frame
---@param options? tw.FuzzOptions
function Server:fuzz(frame, options) fuzz.run(self.test, self, frame, options) end

---The same server, as one visitor meets it: each request has the cookies of the earlier replies.
---@return tw.TestServer
function Server:visitor()
  return setmetatable({ test = self.test, address = self.address, jar = Jar.new() }, Server)
end

---Makes one HTTP request, on a connection of its own.
---@async
---@param method string
---@param target string
---@param request? tw.TestRequest
---@return tw.TestResponse
function Server:request(method, target, request)
  request = request or {}
  local client <close> = self:connect(request.tls)
  return http.exchange(client, method, target, request, self.jar)
end

---@async
---@param target string
---@param request? tw.TestRequest
---@return tw.TestResponse
function Server:get(target, request) return self:request("GET", target, request) end

---@async
---@param target string
---@param request? tw.TestRequest
---@return tw.TestResponse
function Server:post(target, request) return self:request("POST", target, request) end

return Server
