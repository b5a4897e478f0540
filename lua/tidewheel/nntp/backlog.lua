--- Answers that a streaming peer is owed. Reading goes on while articles wait for their commit, so
--- that many share one; the answers still leave in order.
local reply = require "tidewheel.nntp.reply"
local tw = require "tidewheel"

local MAX_ANSWERS = 1024
local MAX_BYTES = 4 << 20

---@class tw.nntp.Backlog
---@field package last tw.Fiber # sends the newest answer, after all the others
---@field package answers integer
---@field package bytes integer
local Backlog = {}
Backlog.__index = Backlog

---@async
---@param conn tw.Nntp
local function answer_in_turn(conn, previous, decide)
  local status = type(decide) == "string" and decide or decide()
  if previous then previous:await() end
  reply.send(conn, status)
  if status:find "^400" then conn:close() end
  if conn["tw.backlog"].last == tw.current() then conn["tw.backlog"] = nil end
end

---Answers with a status line, or with what a function returns in a fiber of its own. A 400 closes
---the connection. Waits while the backlog is full.
---@async
---@param conn tw.Nntp
---@param decide string|async fun(): string
---@param size? integer # the memory that the function holds
function Backlog.answer(conn, decide, size)
  if not conn["tw.backlog"] and type(decide) == "string" then return reply.send(conn, decide) end
  local backlog = conn["tw.backlog"] or setmetatable({ answers = 0, bytes = 0 }, Backlog)
  conn["tw.backlog"] = backlog
  backlog.last = conn:spawn(answer_in_turn, conn, backlog.last, decide)
  backlog.answers, backlog.bytes = backlog.answers + 1, backlog.bytes + (size or 0)
  if backlog.answers >= MAX_ANSWERS or backlog.bytes >= MAX_BYTES then backlog:await() end
end

---Returns once every answer has been written, or the connection has closed.
---@async
function Backlog:await()
  local ok, failure = pcall(self.last.await, self.last)
  if not ok and not tw.is_cancellation(failure) then error(failure, 0) end
end

return Backlog
