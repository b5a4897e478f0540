--- One line in the access log for each command, written with its final answer.
local commands = require "tidewheel.nntp.commands"
local tw = require "tidewheel"

local INVITATIONS = { [335] = true, [340] = true, [383] = true }

local access_log = {}

---Whether any news listener has a log, which is cheaper to ask than a connection.
access_log.is_wanted = false

---Answers leave in order, but a streaming peer's come after further commands have been read.
---@param conn tw.Nntp
---@param line? string # nil if it was too long
function access_log.heard(conn, line)
  if not conn["tw.access_log"] or (line and not line:find "[^ \t]") then return end
  conn["tw.unanswered"] = conn["tw.unanswered"] or {}
  table.insert(conn["tw.unanswered"], { line = line and commands.redact(line), started = tw.now() })
end

---@param conn tw.Nntp
local function record(conn, command)
  conn["tw.access_log"]:write(
    conn,
    command.line,
    command.code,
    command.bytes,
    command.started,
    conn["tw.user"]
  )
end

---@param conn tw.Nntp
local function end_block(conn)
  if conn["tw.in_block"] then record(conn, conn["tw.in_block"]) end
  conn["tw.in_block"] = false
end

---A block that is made in steps is logged when it ends, or the connection does.
---@param conn tw.Nntp
local function counted(conn, command, produce)
  if conn["tw.in_block"] == nil then conn:defer(end_block) end
  conn["tw.in_block"] = command
  ---@async
  return function(...)
    local piece = produce(...)
    if not piece then return end_block(conn) end
    command.bytes = command.bytes + #piece
    return piece
  end
end

---Takes the arguments of `reply.send`, and gives the `rest` to go on with.
---@param conn tw.Nntp
function access_log.answered(conn, status, text, rest)
  local code, unanswered = math.tointeger(status:match "^%d+"), conn["tw.unanswered"]
  if not unanswered or INVITATIONS[code] then return rest end
  local command = table.remove(unanswered, 1)
  if not unanswered[1] then conn["tw.unanswered"] = nil end
  command.code, command.bytes = code, #(text or "")
  if type(rest) == "function" then return counted(conn, command, rest) end
  command.bytes = command.bytes + #(rest or "")
  record(conn, command)
  return rest
end

return access_log
