--- Answering a client. These are not methods, so that a subclass may use any name for its own.
local command_log = require "tidewheel.nntp.access_log"
local is_one_line = require("tidewheel.core.mail").is_one_line
local metrics = require "tidewheel.nntp.metrics"
local tw = require "tidewheel"

local reply = {}

---Sends a status line and, if there is `text`, a block. `rest` is more of the block: a string, or
---a function for `write_steps`.
---@async
---@param conn tw.Nntp
---@param status string
---@param text? string # dot-stuffed, in CRLF lines
---@param rest? string|async fun(): string?
function reply.send(conn, status, text, rest)
  if not is_one_line(status) then error("a status line holds CR, LF or NUL", 2) end
  metrics.answered(status)
  if command_log.is_wanted then rest = command_log.answered(conn, status, text, rest) end
  if not text then
    conn:write(status, "\r\n")
  elseif type(rest) ~= "function" then
    conn:write(status, "\r\n", text, rest or "", ".\r\n")
  else
    conn:write(status, "\r\n", text)
    conn:write_steps(rest)
    conn:write ".\r\n"
  end
end

---Logs an error that `tw.trace` has caught. This fiber's own cancellation is raised again.
---@param conn tw.Nntp
---@param err any
---@param during string
function reply.report_fault(conn, err, during)
  if not tw.report(err, conn, during) then error(err, 0) end
end

return reply
