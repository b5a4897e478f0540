--- One line in the access log for each command, written with its final answer.
local commands = require "tidewheel.nntp.commands"
local tw = require "tidewheel"

local INVITATIONS = { [335] = true, [340] = true, [383] = true }

local access_log = {}

---Answers leave in order, but a streaming peer's come after further commands have been read.
---@param conn tw.Nntp
---@param line? string # nil if it was too long
function access_log.heard(conn, line)
  if not conn.access_log or (line and not line:find "[^ \t]") then return end
  conn.unanswered = conn.unanswered or {}
  table.insert(conn.unanswered, { line = line and commands.redact(line), started = tw.now() })
end

---Takes the arguments of `Nntp:answer`. The size of a block that is made in steps is not known.
---@param conn tw.Nntp
function access_log.answered(conn, status, text, rest)
  local code, unanswered = math.tointeger(status:match "^%d+"), conn.unanswered
  if not unanswered or INVITATIONS[code] then return end
  local command = table.remove(unanswered, 1)
  if not unanswered[1] then conn.unanswered = nil end
  local bytes = type(rest) ~= "function" and #(text or "") + #(rest or "") or nil
  conn.access_log:write(conn, command.line, code, bytes, command.started, conn.user)
end

return access_log
