--- One request and its response, on a pooled connection. Until the response has been read to its
--- end the connection is the call's alone, and closing the call then resets it.
local Body = require "tidewheel.http.client.body"
local field = require("tidewheel.core.http").field
local pool = require "tidewheel.http.client.pool"
local repair = require "tidewheel.http.client.repair"
local reply = require "tidewheel.http.server.reply"
local tw = require "tidewheel"
local wire = require "tidewheel.core.http_client"
local write_pieces = require("tidewheel.http.message.pieces").write

local MAX_INTERIM = 1 << 20 -- bytes of 1xx heads before one response

---RFC 9110 section 9.2.2.
local IDEMPOTENT =
  { GET = true, HEAD = true, PUT = true, DELETE = true, OPTIONS = true, TRACE = true }
local STALE = { eof = true, reset = true, truncated = true }

local read_response = wire.read_response

---@class tw.Call
---@field upstream tw.Upstream
---@field conn tw.Connection|false|nil # false until there has been one
---@field length integer # of the body: -1 if it is chunked, or UNTIL_CLOSE
---@field keep_alive boolean|"limited"
---@field package patience? number # the seconds for which the server keeps an idle connection
---@field package answered? number # when it said so
---@field arrived? string # a body that came with the head, and is still to be given by `read`
---@field package body? tw.ResponseBody
---@field package upload? tw.Fiber
---@field package fault? { [1]: any, [2]: string? } # a body function's error and traceback
---@field package failure? string[] # the message and code that every further read gives
local Call = { __name = "tw.Call" }
Call.__index = Call

---@param upstream tw.Upstream
---@return tw.Call
function Call.new(upstream)
  return setmetatable({ upstream = upstream, conn = false, length = 0, keep_alive = false }, Call)
end

function Call:close()
  if self.conn then self.conn:abort() end
  self.conn = nil
end

Call.__close = Call.close

---A new call in this one's place, for whoever is to read on after this one has been closed.
---@return tw.Call
function Call:hand_over()
  local heir = setmetatable({}, Call)
  for name, value in pairs(self) do
    heir[name] = value
  end
  if self.conn then pool.lend(self.upstream, self.conn) end
  self.conn = nil
  return heir
end

---@param call tw.Call
local function release(call)
  local conn = call.conn --[[@as tw.Connection]]
  if call.upload and not call.upload:is_done() then return call:close() end
  call.conn = nil
  if not call.keep_alive then return conn:hang_up() end
  -- The server's clock may have run since it answered, however late the body was read.
  local patience = call.patience and call.patience * 1000 - (tw.now() - call.answered)
  pool.give_back(call.upstream, conn, patience)
end

---A failure that a body function has caused is that function's error.
---@param call tw.Call
---@return nil, string, string?
local function fail(call, message, code)
  call:close()
  call.failure = { message, code }
  if call.fault and call.fault[1] ~= nil then tw.rethrow(call.fault[1], call.fault[2]) end
  return nil, message, code
end

---Runs beside the reading, since a server may answer before it has read everything.
---@async
---@param conn tw.Connection
local function upload(conn, fault, body, length)
  local ok, err = xpcall(write_pieces, tw.trace, conn, body, length, not length)
  if ok or tw.is_cancelled() then return end
  fault[1], fault[2] = err, tw.traceback(err)
  conn:abort()
end

local function explain(problem, code)
  if problem == 431 then return "the response's head is too large", "too_long" end
  if code == "timeout" then return "no response came in time", code end
  if problem == 400 then return "the response is not valid HTTP", "bad_reply" end
  if code == "eof" or code == "truncated" then
    return "the server hung up without a response", "eof"
  end
  return problem, code
end

---As `read_response`, for the head that follows any interim ones.
---@async
---@param conn tw.Connection
---@return integer? status
---@return any head, any length, any keep_alive, string? whole # or what describes the failure
local function read_final(conn, max_head, answers_head)
  local skipped = 0
  repeat
    local status, head, length, keep_alive, whole = read_response(conn, max_head, answers_head)
    if status == false then
      status, head, length, keep_alive =
        wire.parse_response(repair(head, answers_head) or "", answers_head)
      whole = length == 0 and "" or nil
    end
    if not status or status >= 200 or status == 101 then
      return status, head, length, keep_alive, whole
    end
    skipped = skipped + #head
  until skipped > MAX_INTERIM
  return nil, 431
end

local function is_repeatable(method, body)
  return IDEMPOTENT[method] and type(body or "") == "string"
end

---Whether the request may go to another server: it is safe to repeat, or none of it was sent.
---@param method string
---@param body any
---@return boolean?
function Call:may_repeat(method, body) return self.conn == false or is_repeatable(method, body) end

---Sends the request and reads the head of its response. An idle connection may turn out to have
---been closed just then; a request that is safe to repeat is then sent on a new one.
---@async
---@param method string
---@param head string # whole, with the fields that frame the body
---@param body? string|async fun(): string?
---@param length? integer # of a body function, unless it goes in chunks
---@return integer? status
---@return any head # or the failure's message
---@return string? body # if all of it has come with the head, which ends the call; or the code
function Call:send(method, head, body, length)
  local streams = body and type(body) ~= "string"
  local conn = pool.take(self.upstream)
  local may_retry = conn and is_repeatable(method, body)
  while true do
    if not conn then
      local fresh, problem, code = pool.dial(self.upstream)
      if not fresh then return nil, problem, code end
      conn = fresh
    end
    self.conn = conn
    if streams then
      conn:write(head)
      self.fault = {}
      self.upload = conn:spawn(upload, conn, self.fault, body, length)
    else
      conn:write(head, body or "")
    end

    local status, text, size, keep_alive, whole =
      read_final(conn, self.upstream.limits.max_head, method == "HEAD")
    if status then
      self.length, self.keep_alive = size, keep_alive
      if status == 101 then return status, text end
      if keep_alive == "limited" then
        self.patience =
          tonumber(field(text, "keep-alive"):lower():match '%f[%w]timeout *= *"?(%d+)')
        self.answered = tw.now()
      end
      if whole then release(self) end
      return status, text, whole
    end
    if not (may_retry and STALE[size] and conn:unread() == 0) then
      return fail(self, explain(text, size))
    end
    conn:abort()
    conn, may_retry = nil, false
  end
end

local BODY_FAILURES = {
  [408] = { "the response's body has stalled", "timeout" },
  [413] = { "the response's body is too large", "too_long" },
}
local CUT_OFF = { "the response's body is cut off or malformed", "truncated" }

---The next piece of the body; nothing at its end. One that is interrupted loses nothing.
---@async
---@param max_body number
---@param whole? boolean # the caller keeps every piece
---@return string? piece
---@return string? message
---@return string? code
function Call:read(max_body, whole)
  if self.failure then return nil, self.failure[1], self.failure[2] end
  local arrived = self.arrived
  if arrived then
    if #arrived > max_body then return fail(self, table.unpack(BODY_FAILURES[413])) end
    self.arrived = ""
    return arrived ~= "" and arrived or nil
  elseif not self.conn then
    if self.body and self.body.done then return nil end
    return nil, "the response has been closed", "closed"
  end
  if not self.body then
    pool.lend(self.upstream, self.conn)
    self.body = Body.new(self.conn, self.length, self.upstream.limits)
  end
  local ok, result = pcall(self.body.read, self.body, max_body, whole)
  if not ok then
    if not reply.is_failure(result) then error(result, 0) end
    local refusal = result --[[@as tw.HttpFailure]]
    return fail(self, table.unpack(BODY_FAILURES[refusal.status] or CUT_OFF))
  end
  if self.body.done then release(self) end
  return result
end

---The rest of the body, as one string.
---@async
---@param max_body number
---@return string? body
---@return string? message
---@return string? code
function Call:read_all(max_body)
  local parts = {}
  repeat
    local piece, problem, code = self:read(max_body, true)
    if problem then return nil, problem, code end
    parts[#parts + 1] = piece
  until not piece
  return #parts == 1 and parts[1] or table.concat(parts)
end

return Call
