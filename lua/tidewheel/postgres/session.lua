--- One connection to the server. A reply that has been asked for stays owed until it has been read
--- to its end, and nothing is sent meanwhile, so no caller can get another's.
local core = require "tidewheel.core"
local object = require "tidewheel.object"
local values = require "tidewheel.postgres.values"
local waits = require "tidewheel.postgres.waits"
local watch = require "tidewheel.core.watch"

local MAX_STATEMENTS = 256 -- kept on the server; further ones are parsed each time
local STALE_STATEMENT = { ["0A000"] = true, ["26000"] = true } -- its table changed, or it is gone

local Socket = object.kind "tw.postgres.Socket"

---@class tw.postgres.Session
---@field link tw.postgres.Link
---@field deadline number # of the call under way
---@field owed "sync"|"end"|false # the result that ends the reply under way
---@field queued integer # statements whose replies have not been asked for yet
---@field is_stale? true # some of the statements that it has kept may no longer work
---@field private label string
---@field private socket? tw.Object
---@field private statements table<string, tw.postgres.Statement>
---@field private named integer
---@field private refused integer # of those named, and so not on the server
local Session = {}
Session.__index = Session

---@param link tw.postgres.Link
---@param label string
---@return tw.postgres.Session
function Session.new(link, label)
  local session = { link = link, label = label, owed = false, queued = 0, named = 0 }
  session.statements, session.refused = {}, 0
  return setmetatable(session, Session)
end

function Session:close()
  if self.socket then self.socket:close() end
  self.link:close()
  self.owed, self.queued, self.socket = false, 0, nil
end

---libpq's messages run over several lines, and a server's may quote what a client sent.
---@param label string
---@param problem any
---@return string
function Session.describe(label, problem)
  return ("%s: %s"):format(label, (problem:gsub("[%s%c]+", " "):gsub(" $", "")))
end

---@private
---@return nil, string message, string code
function Session:lose(problem, code)
  self:close()
  return nil, Session.describe(self.label, problem), code or "closed"
end

---An idle connection that has input has been told to go away.
---@return boolean
function Session:is_usable() return self.link:state() == "idle" and not self.link:poll("r", 0) end

---The watch is kept between waits, and made again if the end of a `tw.run` has closed it.
---@async
---@private
---@return boolean in_time
function Session:wait(events)
  if not core.current() then return waits.blocking(self.link, events, self.deadline) end
  if not watch.is_open(self.socket) then
    self.socket = assert(object.new(Socket, nil, { fd = self.link:fileno() }))
    self.socket.link = self.link -- or the collector could close a descriptor that is watched
  end
  return watch.await(self.socket, "query", events, waits.left(self.deadline), true) == 1
end

---Reads the reply that is owed. Gives the first error, or what `take` makes of the last result.
---@async
---@param take? fun(link: tw.postgres.Link, argument: any): any, any
---@return any first, any second, string? code
function Session:collect(take, argument)
  local link, first, second, code = self.link, true, nil, nil ---@type any, any, any, string?
  local skip = self.queued - 1
  while self.owed do
    local kind, detail = link:advance()
    if kind == "wait" then
      if not self:wait(detail) then return self:lose("no reply in time", "timeout") end
      local received, problem = link:receive()
      if not received then return self:lose(problem) end
    elseif kind == "rows" then
      if take and skip <= 0 and not code then
        first, second = take(link, argument)
      end
      skip = skip - 1
    elseif kind == "error" then
      local problem, state, severity = link:error()
      if severity ~= "ERROR" or not state then return self:lose(problem) end
      self.is_stale = STALE_STATEMENT[state] or self.is_stale
      if not code then
        first, second, code = nil, Session.describe(self.label, problem), state
      end
    elseif kind == self.owed then
      self.owed, self.queued = false, 0
    elseif kind == "copy" then
      return self:lose("COPY to or from the client is not supported", "unsupported")
    elseif not kind then
      return self:lose(detail)
    end
  end
  return first, second, code
end

---Sends what is queued, and collects its reply.
---@async
---@return any first, any second, string? code
function Session:exchange(take, argument)
  self.owed = "sync"
  local sent, problem = self.link:sync()
  if not sent then return self:lose(problem) end
  return self:collect(take, argument)
end

local function check_sql(sql)
  if type(sql) ~= "string" or sql:find("\0", 1, true) then
    error("a statement must be a string without NUL", 0)
  end
end

---@async
---@private
---@return tw.postgres.Statement? statement, string? message, string? code
function Session:prepare(sql)
  check_sql(sql)
  local is_kept = self.named - self.refused < MAX_STATEMENTS
  local name = is_kept and "tw" .. self.named or ""
  local sent, problem = self.link:prepare(name, sql)
  if not sent then return self:lose(problem) end
  self.named, self.queued = self.named + (is_kept and 1 or 0), self.queued + 2
  local parameters, columns, code = self:exchange(self.link.types)
  if not parameters then
    self.refused = self.refused + (is_kept and 1 or 0)
    return nil, columns, code
  end
  local statement = values.statement(name, parameters, columns)
  if is_kept then self.statements[sql] = statement end
  return statement
end

---Queues a statement. It goes with the next exchange, which reports its failure.
---@async
---@param sql string
---@return tw.postgres.Statement? statement, string? message, string? code
function Session:queue(sql, ...)
  local link, statement = self.link, self.statements[sql] ---@type any, tw.postgres.Statement?
  if not statement then
    local problem, code
    statement, problem, code = self:prepare(sql)
    if not statement then return nil, problem, code end
  end
  local name, formats, binary_rows = statement.name, statement.formats, statement.binary_rows
  if select("#", ...) ~= #formats then
    error(("the statement takes %d values, not %d"):format(#formats, select("#", ...)), 0)
  end
  local sent, problem = link:send(name, formats, binary_rows, ...)
  if sent == false then
    sent, problem = link:send(name, formats, binary_rows, values.flatten(statement, ...))
  end
  if sent == false then
    return nil, ("$%d holds a NUL byte, which only bytea can"):format(problem), "22021"
  end
  if not sent then return self:lose(problem) end
  self.queued = self.queued + 1
  return statement
end

---@async
---@private
function Session:attempt(by_name, sql, ...)
  local statement, problem, code = self:queue(sql, ...)
  if not statement then return nil, problem, code end
  local rows, affected
  rows, affected, code = self:exchange(self.link.rows, by_name)
  if not rows then return nil, affected, code end
  rows.affected, rows.width = affected, not by_name and statement.width or nil
  return rows
end

---@async
---@param by_name boolean # or else rows are lists, and the result has their `width`
---@param sql string
---@return table? rows, string? message, string? code
function Session:run(by_name, sql, ...)
  local was_kept = self.statements[sql]
  local is_alone = self.queued == 0 -- after a BEGIN that failed, a second try would commit
  local rows, problem, code = self:attempt(by_name, sql, ...)
  if rows or not (was_kept and STALE_STATEMENT[code]) then return rows, problem, code end
  self.statements[sql] = nil
  if not is_alone or self.link:state() ~= "idle" then return nil, problem, code end
  return self:attempt(by_name, sql, ...)
end

---@async
---@param sql string
---@return true? ok, string? message, string? code
function Session:script(sql)
  check_sql(sql)
  if self.queued > 0 then
    local ok, problem, code = self:exchange()
    if not ok then return nil, problem, code end
  end
  local sent, problem = self.link:script(sql)
  if not sent then return self:lose(problem) end
  self.owed = "end"
  return self:collect()
end

---Brings it back to idle after a call that was cut short, or else leaves it closed.
---@async
function Session:settle()
  if self.owed then self:collect() end
  if self.queued > 0 then self:exchange() end
  local state = self.link:state()
  if state == "open" or state == "failed" then self:script "ROLLBACK" end
end

return Session
