-- A line protocol. It echoes what it does not know as a command.
local tw = require "tidewheel"

local Lines = tw.protocol "lines"
local commands = {}

function commands.HELP(conn) conn:write "commands: COUNT n, SLEEP ms, STARTTLS, QUIT\r\n" end

-- A reply of any length in flat memory: each part is made when the last has left.
local function count_on(conn)
  local last = math.min(conn.next + 999, conn.last)
  for n = conn.next, last do
    conn:write(n, "\r\n")
  end
  conn.next = last + 1
  if last < conn.last then conn:write(count_on) end
end

function commands.COUNT(conn, argument)
  conn.next, conn.last = 1, math.tointeger(tonumber(argument) or 10) or 10
  conn:write(count_on)
end

function commands.SLEEP(conn, argument)
  tw.await_sleep(math.max(tonumber(argument) or 1000, 0))
  conn:write "awake\r\n"
end

function commands.STARTTLS(conn)
  if conn:is_secure() then return conn:write "already secure\r\n" end
  conn:write "go ahead\r\n"
  conn:start_tls(conn.options.starttls)
end

function commands.QUIT(conn)
  conn:write "bye\r\n"
  conn:close()
end

function Lines:event_step()
  local line, _, failure = self:read_line()
  if failure == "too_long" then return self:write "line too long\r\n" end
  if not line then return self:close() end

  local verb, argument = line:match "^(%S*) ?(.*)$"
  local command = commands[verb:upper()]
  if command then return command(self, argument) end
  self:write(line, "\r\n")
end

return Lines
