--- The methods of every connection: those written in C, and here the ones that decide. They call
--- each other through `Connection`, since a handler's field may hide any of them.
local core = require "tidewheel.core"
local dot = require "tidewheel.core.dot"
local errors = require "tidewheel.internal.fiber.errors"
local names = require "tidewheel.internal.net.names"
local tls = require "tidewheel.internal.net.tls"

---@class tw.Connection
---@field options table # what was given to `tw.listen` or `tw.connect`
---@field limits table<string, number|false> # the limits in force
---@field ["tw.options"] table
---@field ["tw.limits"] table<string, number|false>
---@field ["tw.outgoing"]? boolean
local Connection = core.connection

local write = Connection.write

local DEFERRED = setmetatable({}, { __name = "deferred calls" })

---@param conn tw.Connection
local function call_deferred(fn, conn)
  local ok, err = xpcall(fn, errors.trace, conn)
  if not ok then errors.report(err, errors.traceback(err), conn) end
end

function core.hooks.run_deferred(conn)
  local calls = conn[DEFERRED] or {} -- `defer` may have run out of memory
  conn[DEFERRED] = nil
  if core.is_callable(calls) then return call_deferred(calls, conn) end
  for i = #calls, 1, -1 do
    call_deferred(calls[i], conn)
  end
end

---Calls `fn(conn)` once the connection is closed and its fibers have ended, however that comes
---about. The last one given runs first. It may wait.
---@param fn fun(conn: tw.Connection)
function Connection:defer(fn)
  if not core.is_callable(fn) then error("bad argument #1 to 'defer' (function expected)", 2) end
  if not core.expect_deferred(self) then
    core.fiber(call_deferred, fn, self)
    return
  end
  local calls = self[DEFERRED]
  if not calls or core.is_callable(calls) then
    self[DEFERRED] = calls and { calls, fn } or fn -- the usual lone call needs no list
  else
    table.insert(calls, fn)
  end
end

---For a `for` loop over the lines up to the end of input, an unfinished last one included. Any
---other failure, such as a line that is too long, raises.
---@param max? integer # limits.max_line
---@return async fun(): string?
function Connection:lines(max)
  if not core.is_connection(self) then self:unread() end -- here the traceback can say why
  ---@async
  return function()
    local line, problem, code = Connection.read_line(self, max)
    if line or code == "closed" then return line end
    if code ~= "eof" and (code ~= "truncated" or Connection.unread(self) > 0) then
      error(problem, 2)
    end
    return (Connection.read_some(self))
  end
end

---@async
---@param conn tw.Connection
local function shake_hands(conn, context, host)
  local flushed, problem, code = Connection.flush(conn)
  if not flushed then return nil, problem, code end
  core.tls_begin(conn, context, host)
  return core.await_open(conn, "start_tls", "start_tls")
end

---@param conn tw.Connection
---@return boolean
local function is_server(conn, options)
  local mode = options.mode or (conn["tw.outgoing"] and "client" or "server")
  if mode ~= "server" and mode ~= "client" then
    error('tls.mode must be "server" or "client"', 3)
  end
  return mode == "server"
end

---Loads the keys that `start_tls` would use, so that a protocol can refuse before it has agreed.
---@param options? tw.TlsOptions
---@return true? ok
---@return string? message
---@return string? code
function Connection:can_start_tls(options)
  local context, problem, code = tls.context(options or {}, is_server(self, options or {}))
  return context and true, problem, code
end

---Whether this build has zlib, which `start_deflate` needs.
---@return boolean
function Connection.can_start_deflate() return (pcall(require, "tidewheel.core.deflate")) end

Connection.is_dispensable = core.is_dispensable

---Flushes, then upgrades the connection in place. Unread input goes to the handshake. However
---that fails, the connection is closed: it never goes on in clear.
---@async
---@param options? tw.TlsOptions
---@return true? ok
---@return string? message
---@return string? code
function Connection:start_tls(options)
  if Connection.is_secure(self) then error("start_tls: the connection already uses TLS", 2) end
  local secured
  local _guard <close> = setmetatable({}, {
    __close = function()
      if not secured then Connection.close(self) end
    end,
  })

  options = options or {}
  if type(options) ~= "table" then error("bad argument #1 to 'start_tls' (table expected)", 2) end
  local serves = is_server(self, options)
  local host = not serves and tls.host(options, names.dialled[self] or Connection.peer(self)) or nil
  local context, problem, code = tls.context(options, serves)
  if not context then return nil, problem, code end
  secured, problem, code = shake_hands(self, context, host)
  if secured then return true end
  return nil, problem, code
end

---Its place is kept on the connection, so that a call that is cancelled can be made again.
---@async
---@param conn tw.Connection
local function skip(conn, most)
  local skipped = conn["tw.skipped"] or { decoder = dot.decoder(), size = 0 }
  conn["tw.skipped"] = skipped
  repeat
    local piece, is_last, code = dot.read(conn, skipped.decoder)
    if not piece then return nil, tostring(is_last), code end
    skipped.size = skipped.size + #piece
    if not is_last and skipped.size > most then Connection.close(conn) end
  until is_last or skipped.size > most
  conn["tw.skipped"] = nil
  return nil, "read_block: block too long", "too_long"
end

---Reads up to a line that holds one dot, and takes the stuffing off. A block of over `max` bytes
---gives "too_long" and is skipped; if it goes on for `max_skip` more, the connection is closed.
---@async
---@param max integer
---@param max_skip? integer # limits.max_skip
---@return string? text
---@return string? message
---@return string? code
function Connection:read_block(max, max_skip)
  if not math.type(max) then error("bad argument #1 to 'read_block' (a size expected)", 2) end
  if not self["tw.skipped"] then
    local text, problem, code = dot.read_whole(self, max)
    if text then return text end
    if text == nil then return nil, problem, code end
  end
  return skip(self, max + 0.0 + (max_skip or self["tw.limits"].max_skip or math.huge))
end

---Queues what `produce` returns, piece by piece until that is nil, and returns at once. Each call
---is made when the last piece has left and other connections have had a turn; none is made once
---the peer has gone. Later writes, and the next step, come after the last piece. If `produce`
---raises, the connection is reset without them.
---@async
---@param produce async fun(conn: tw.Connection): string?
---@return true? ok
---@return string? message
---@return string? code
function Connection:write_steps(produce)
  if not core.is_callable(produce) then
    error("bad argument #1 to 'write_steps' (function expected)", 2)
  end

  ---@async
  local function step()
    local piece = produce(self)
    if not piece then return end
    if type(piece) ~= "string" and type(piece) ~= "number" then
      error(("write_steps: a piece must be a string or nil, not a %s"):format(type(piece)), 0)
    end
    if write(self, piece) then write(self, step) end
  end
  return write(self, step)
end

---Flushes, then compresses both directions with raw DEFLATE, inside TLS if that is in use. Unread
---input counts as compressed. Corrupt input ends the connection.
---@async
---@return true? ok
---@return string? message
---@return string? code
function Connection:start_deflate()
  local deflate = require "tidewheel.core.deflate" -- here, since a build may lack zlib
  local flushed, problem, code = Connection.flush(self)
  if not flushed then return nil, problem, code end
  return deflate.begin(self)
end

Connection.read_frame = require("tidewheel.core.frame").read
Connection.write_frame = require("tidewheel.core.frame").write

return Connection
