--- One connection to the server. A reply that has been asked for stays owed until it has been read
--- to its end, and nothing is sent meanwhile, so no caller can get another's.
local core = require "tidewheel.core"
local facts_of = require "tidewheel.postgres.facts"
local object = require "tidewheel.internal.net.object"
local settings = require "tidewheel.postgres.settings"
local values = require "tidewheel.postgres.values"
local waits = require "tidewheel.postgres.waits"
local watch = require "tidewheel.core.watch"

local MAX_STATEMENTS = 256 -- kept on the server; further ones are parsed each time
local FRESH_TIME = 1 -- for which a connection that has answered is taken to be there
local READ_ONLY = "25006"
local STALE_STATEMENT = { ["0A000"] = true, ["26000"] = true } -- its table changed, or it is gone

local SETTINGS_LAPSE = "behind a pooler, `settings` last only until a script commits: "
  .. "give each of its transactions a call of its own"

local Socket = object.kind "tw.postgres.Socket"

---@class tw.postgres.Session
---@field pgconn tw.postgres.Pgconn
---@field deadline number # of the call under way
---@field owed "sync"|"end"|"rows"|false # the result that ends the reply under way
---@field queued integer # statements whose replies have not been asked for yet
---@field is_midway? boolean # the server has been asked for results, and still awaits the end
---@field is_stale? true # some of the statements that it has kept may no longer work
---@field is_pooled? boolean # each transaction may run on another of a pooler's connections
---@field is_marked? boolean # a statement may have left something on the connection
---@field used_at number
---@field private label string
---@field private socket? tw.Object
---@field private statements table<string, tw.postgres.Statement>
---@field private kept integer # how many those are
---@field private named integer
---@field private prefix? string # of their names, if it keeps any
---@field private stand_ins table<integer, integer> # for the database's own types
---@field private opening string[] # what begins a transaction
---@field private resetting string[] # undoes what statements have left on the connection
local Session = {}
Session.__index = Session

---@param pgconn tw.postgres.Pgconn
---@param label string
---@return tw.postgres.Session
function Session.new(pgconn, label)
  local session = { pgconn = pgconn, label = label, owed = false, queued = 0, named = 0 }
  session.statements, session.kept, session.stand_ins = {}, 0, {}
  return setmetatable(session, Session)
end

function Session:close()
  if self.socket then self.socket:close() end
  self.pgconn:close()
  self.owed, self.queued, self.is_midway, self.socket = false, 0, false, nil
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
---@param now number
---@return boolean
function Session:is_usable(now)
  return now - self.used_at < FRESH_TIME or not self.pgconn:poll("r", 0)
end

---The watch is kept between waits, and made again if the end of a `tw.run` has closed it. It is
---edge-triggered, and libpq does not say whether it has read all there was, so the socket is
---looked at first unless a request has only just left.
---@async
---@param events string
---@param has_just_sent? boolean
---@return boolean in_time
function Session:wait(events, has_just_sent)
  if not core.current() then return waits.blocking(self.pgconn, events, self.deadline) end
  if not watch.is_open(self.socket) then
    self.socket = assert(object.new(Socket, nil, { fd = self.pgconn:fileno(), mode = "edge" }))
    self.socket.pgconn = self.pgconn -- or the collector could close a descriptor that is watched
  end
  return watch.await(self.socket, "query", events, waits.left(self.deadline), has_just_sent) == 1
end

---Ends another fiber's wait, as if its time had run out.
function Session:interrupt()
  if self.socket then self.socket:close() end
end

---Reads the reply that is owed. Gives the first error, or what `take` makes of the last result.
---@async
---@param take? fun(pgconn: tw.postgres.Pgconn): any, any
---@return any first, any second, string? code
function Session:collect(take)
  local pgconn, first, second, code = self.pgconn, true, nil, nil ---@type any, any, any, string?
  local skip = self.queued - 1
  while self.owed do
    local kind, detail = pgconn:advance()
    if kind == "wait" then
      if not self:wait(detail) then return self:lose("no reply in time", "timeout") end
      local received, problem = pgconn:receive()
      if not received then return self:lose(problem) end
    elseif kind == "rows" then
      if take and skip == 0 and not code then
        first, second = take(pgconn)
      end
      if skip == 0 and self.owed == "rows" then
        self.owed, self.queued, self.is_midway = false, 0, true
      end
      skip = skip - 1
    elseif kind == "error" then
      local problem, state, severity = pgconn:error()
      if severity ~= "ERROR" or not state then return self:lose(problem) end
      self.is_stale = self.kept > 0 and STALE_STATEMENT[state] or self.is_stale
      if self.owed == "rows" then
        self.owed = "sync" -- the server ignores all else after an error
        if not pgconn:sync() then return self:lose(problem) end
      end
      if not code then
        first, second, code = nil, Session.describe(self.label, problem), state
      end
    elseif kind == self.owed then
      self.owed, self.queued, self.is_midway = false, 0, false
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
function Session:exchange()
  self.owed = "sync"
  local sent, problem = self.pgconn:sync()
  if not sent then return self:lose(problem) end
  return self:collect()
end

---As `exchange`, with the rows of every statement, and in C for as long as all goes well.
---@async
---@private
---@param results any[] # for each statement, whether its rows go by name; the rows replace that
---@return any ok, string? message, string? code
function Session:gather(results)
  local pgconn = self.pgconn
  self.owed = "sync"
  local ok, is_sent = pgconn:sync()
  if not ok then return self:lose(is_sent) end
  local events = is_sent and "r" or "rw"
  while true do
    if not self:wait(events, is_sent) then return self:lose("no reply in time", "timeout") end
    local state, unsent = pgconn:gather(results)
    if not state then
      local _, problem, code = self:collect() -- which finds what has gone wrong
      if code then return nil, problem, code end
      return self:lose "the connection was lost"
    end
    if state == "done" then break end
    events, is_sent = unsent and "rw" or "r", false
  end
  self.owed, self.queued, self.is_midway = false, 0, false
  return true
end

---Counts what libpq has queued, or passes on its failure.
---@private
---@return true? ok, string? message, string? code
function Session:count(sent, problem)
  if not sent then return self:lose(problem) end
  self.queued = self.queued + 1
  return true
end

---As `exchange`, but what is sent next is part of the same transaction. So it has the same locks,
---which keep the tables as they are, and a pooler gives it the same connection.
---@async
---@private
---@return any first, any second, string? code
function Session:peek(take)
  local sent, problem = self.pgconn:flush()
  if not sent then return self:lose(problem) end
  self.owed = "rows"
  return self:collect(take)
end

---@async
---@private
---@return any stand_in, string? message, string? code
function Session:look_up(type)
  local rows, problem, code = self:count(self.pgconn:query(values.UNDERLYING, type)) ---@type any
  if rows then
    rows, problem, code = self:peek(self.pgconn.rows)
  end
  if not rows then return nil, problem, code end
  self.stand_ins[type] = values.stand_in(rows[1][1], rows[1][2])
  return true
end

---Has the server parse a statement, and say which types it takes.
---@async
---@private
---@return tw.postgres.Statement? statement, string? message, string? code
function Session:describe_statement(name, sql)
  local pgconn = self.pgconn
  local parameters, columns, code = self:count(pgconn:prepare(name, sql)) ---@type any, any, string?
  if parameters then
    parameters, columns, code = self:count(pgconn:describe(name))
  end
  if parameters then
    parameters, columns, code = self:peek(pgconn.types)
  end
  if not parameters then return nil, columns, code end
  local is_displaced = false -- a look-up takes the place of the unnamed statement
  for i, type in ipairs(parameters) do
    if type >= values.FIRST_OWN_TYPE and not self.stand_ins[type] then
      local found, problem, why = self:look_up(type)
      if not found then return nil, problem, why end
      is_displaced = name == ""
    end
    parameters[i] = self.stand_ins[type] or type
  end
  if is_displaced then return self:describe_statement(name, sql) end
  return values.statement(name, parameters, columns)
end

---@private
---@param statement tw.postgres.Statement
---@return true? ok, string? message, string? code
function Session:bind(statement, ...)
  local pgconn, name, formats = self.pgconn, statement.name, statement.formats
  if select("#", ...) ~= #formats then
    error(("the statement takes %d values, not %d"):format(#formats, select("#", ...)), 0)
  end
  local sent, problem = pgconn:send(name, formats, statement.binary_rows, ...)
  if sent == false then
    sent, problem =
      pgconn:send(name, formats, statement.binary_rows, values.flatten(statement, ...))
  end
  if sent == false then
    return nil, ("$%d holds a NUL byte, which only bytea can"):format(problem), "22021"
  end
  return self:count(sent, problem)
end

---Queues a statement. It goes with the next exchange, which reports its failure. The server is
---asked about it first only if it is to be kept, or if a value's form depends on its type.
---@async
---@param sql string
---@return true? ok, string? message, string? code
function Session:queue(sql, ...)
  local statement = self.statements[sql]
  if statement then return self:bind(statement, ...) end
  local facts, name = facts_of(sql), ""
  self.is_marked = self.is_marked or facts.leaves_state
  if self.prefix and facts.can_be_kept and self.kept < MAX_STATEMENTS then
    name, self.named = self.prefix .. self.named, self.named + 1
  elseif facts.values == select("#", ...) then
    local sent, problem = self.pgconn:query(sql, ...)
    if sent ~= false then return self:count(sent, problem) end
  end
  local described, problem, code = self:describe_statement(name, sql)
  if not described then return nil, problem, code end
  if name ~= "" then
    self.statements[sql], self.kept = described, self.kept + 1
  end
  return self:bind(described, ...)
end

---@private
---@param statements string[]
---@return true? ok, string? message, string? code
function Session:queue_all(statements)
  for _, sql in ipairs(statements) do
    local ok, problem, code = self:count(self.pgconn:query(sql))
    if not ok then return nil, problem, code end
  end
  return true
end

---@return true? ok, string? message, string? code
function Session:begin() return self:queue_all(self.opening) end

---Queues the commit. A pooler passes the connection on as soon as it has been answered, so the
---reset has to go along with it.
---@private
---@return true? ok, string? message, string? code
function Session:queue_commit()
  local ok, problem, code = self:count(self.pgconn:query "COMMIT")
  if not (ok and self.is_pooled and self.is_marked) then return ok, problem, code end
  self.is_marked = false
  return self:queue_all(self.resetting)
end

---@async
---@return true? ok, string? message, string? code
function Session:commit()
  local ok, problem, code = self:queue_commit()
  if not ok then return nil, problem, code end
  return self:exchange()
end

---@async
---@private
---@param commits boolean # whether a commit goes with it
function Session:attempt(commits, by_name, sql, ...)
  local ok, problem, code = self:queue(sql, ...)
  local place, was_marked = self.queued, self.is_marked
  if ok and commits then
    ok, problem, code = self:queue_commit()
  end
  if not ok then return nil, problem, code end
  local results = { by_name }
  results[place] = by_name
  ok, problem, code = self:gather(results)
  if ok then return results[place] end
  self.is_marked = was_marked -- a reset that came after the failure was skipped
  return nil, problem, code
end

---Whether the server refuses a kept statement before it runs any of it. The same codes can come
---from one that has begun, and then a second try could repeat an effect.
---@async
---@private
---@param statement tw.postgres.Statement
function Session:is_refused(statement)
  if not self:count(self.pgconn:describe(statement.name)) then return false end
  local _, _, code = self:exchange()
  return STALE_STATEMENT[code]
end

---Runs a statement of a transaction.
---@async
---@param by_name boolean # or else rows are lists, and the result has their `width`
---@param sql string
---@return table? rows, string? message, string? code
function Session:run(by_name, sql, ...) return self:attempt(false, by_name, sql, ...) end

---As `run`, outside a transaction.
---@async
---@param by_name boolean
---@param sql string
---@return table? rows, string? message, string? code
function Session:run_alone(by_name, sql, ...)
  local kept = self.statements[sql]
  if not kept then
    local facts = facts_of(sql)
    if facts.misuse then error(facts.misuse, 0) end
    if self.is_pooled and (self.opening[2] or facts.leaves_state) then
      local begun, problem, code = self:begin()
      if not begun then return nil, problem, code end
      return self:attempt(true, by_name, sql, ...)
    end
  end
  local rows, problem, code = self:attempt(false, by_name, sql, ...)
  if rows or not (kept and STALE_STATEMENT[code] and self:is_refused(kept)) then
    return rows, problem, code
  end
  self.statements[sql] = nil
  return self:attempt(false, by_name, sql, ...)
end

---Keeps the first read that got no rows out of later batches.
---@param reads tw.postgres.Read[]
local function bar_writer(reads, places, results)
  for i, read in ipairs(reads) do
    if places[i] and type(results[places[i]]) ~= "table" then
      read[2].only_reads = false
      return
    end
  end
end

---Runs reads together, and fills in `rows` if all succeed. One that would need a
---round trip of its own is left out. They share a transaction, whose locks keep the tables as they
---are, so SQL that comes twice in a row is parsed once.
---
---A view or an operator can hide an effect. So the transaction is read-only, which refuses a write
---or a `nextval`, and its commit, which sends any notification, waits until the rows have come.
---@async
---@param reads tw.postgres.Read[]
---@param rows table<integer, table>
---@return any ok
function Session:run_together(reads, rows)
  local pgconn, results, places, parsed = self.pgconn, {}, {}, nil
  if not self:queue_all { "BEGIN READ ONLY", table.unpack(self.opening, 2) } then return false end
  local place = self.queued
  for i = 1, #reads do
    local read = reads[i]
    local sql, last = read[1], 3 + read[2].values
    local kept = self.statements[sql]
    local ok
    if kept then
      ok = pgconn:send(kept.name, kept.formats, kept.binary_rows, table.unpack(read, 4, last))
    else
      ok = pgconn:query(sql ~= parsed and sql, table.unpack(read, 4, last))
      parsed = ok and sql or parsed
    end
    if ok == nil then return self:close() end
    if ok then
      place = place + 1
      self.queued, results[place], places[i] = place, read[3], place
    end
  end
  local ok, _, code = self:gather(results)
  if code == READ_ONLY then bar_writer(reads, places, results) end
  if not ok then return false end
  for i = 1, #reads do
    rows[i] = results[places[i]] -- from here on it may have committed, whatever becomes of us
  end
  ok = self:commit()
  if ok or not self:is_idle() then return ok end
  for i = 1, #reads do
    rows[i] = nil -- the server has refused the commit
  end
  return false
end

---@async
---@private
---@return true? ok, string? message, string? code
function Session:send_script(sql)
  if self.queued > 0 or self.is_midway then
    local ok, problem, code = self:exchange()
    if not ok then return nil, problem, code end
  end
  local sent, problem = self.pgconn:script(sql)
  if not sent then return self:lose(problem) end
  self.owed = "end"
  return self:collect()
end

---Runs statements of a transaction.
---@async
---@param sql string
---@return true? ok, string? message, string? code
function Session:script(sql)
  self.is_marked = facts_of(sql).leaves_state or self.is_marked
  return self:send_script(sql)
end

---As `script`, outside a transaction.
---@async
---@param sql string
---@return true? ok, string? message, string? code
function Session:script_alone(sql)
  local facts = facts_of(sql)
  if facts.misuse then error(facts.misuse, 0) end
  if not self.is_pooled then return self:script(sql) end
  if self.opening[2] then
    if facts.outlasts_commit then error(SETTINGS_LAPSE, 0) end
    sql = table.concat(self.opening, ";", 2) .. ";" .. sql
  end
  self.is_marked = facts.leaves_state
  if self.is_marked then sql = sql .. "\n;" .. table.concat(self.resetting, ";") end
  local ok, problem, code = self:send_script(sql)
  self.is_marked = self.is_marked and not ok
  return ok, problem, code
end

---Learns whether a pooler is in between. Its connections to the server are shared with other
---clients, so then no statement is kept, and the settings are made anew for each transaction.
---@async
---@param wanted table<string, string|number|boolean> # the pool's settings
---@param keeps_statements boolean
---@return true? ok, string? message, string? code
function Session:set_up(wanted, keeps_statements)
  local rows, problem, code = self:run(false, "SELECT pg_catalog.pg_backend_pid()")
  if not rows then return nil, problem, code end
  local pid = rows[1][1]
  self.is_pooled = pid ~= self.pgconn:pid()
  if self.is_pooled then
    self.opening = { "BEGIN", table.unpack(settings.for_transaction(wanted)) }
    self.resetting = settings.reset(settings.of_pooler(self.pgconn))
    return true
  end
  local own = settings.for_session(wanted)
  self.opening, self.resetting = { "BEGIN" }, settings.reset(own)
  -- No other session has these names, so one that goes astray finds no statement.
  self.prefix = keeps_statements and ("tw%d_%x_"):format(pid, math.random(0)) or nil
  return self:send_script(table.concat(own, ";"))
end

---Whether the next user could have it as it is.
---@return boolean
function Session:is_clean() return not self.is_marked and self:is_idle() end

---@return boolean
function Session:is_idle()
  return not (self.owed or self.is_midway) and self.queued == 0 and self.pgconn:state() == "idle"
end

---Makes it clean after a call that was cut short or has left something, if that can be done.
---@async
function Session:settle()
  if self.owed then self:collect() end
  if self.queued > 0 or self.is_midway then self:exchange() end
  local state = self.pgconn:state()
  if state == "broken" then return end
  local steps = state == "idle" and {} or { "ROLLBACK" }
  if self.is_marked then
    table.move(self.resetting, 1, #self.resetting, #steps + 1, steps)
    self.statements, self.kept = {}, 0
  end
  if steps[1] and self:send_script(table.concat(steps, ";")) then self.is_marked = false end
end

return Session
