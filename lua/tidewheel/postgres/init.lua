--- A PostgreSQL client: a pool of connections, made as they are needed.
local Batches = require "tidewheel.postgres.batches"
local Gate = require "tidewheel.internal.sync.gate"
local Session = require "tidewheel.postgres.session"
local Subscription = require "tidewheel.postgres.subscription"
local Target = require "tidewheel.postgres.target"
local conclude = require "tidewheel.internal.sql.conclude"
local core = require "tidewheel.core"
local facts_of = require "tidewheel.postgres.facts"
local hooks = require "tidewheel.internal.net.hooks"
local schema = require "tidewheel.schema"
local scopes = require "tidewheel.internal.fiber.scopes"
local take_permit = require "tidewheel.internal.sql.take_permit"

local SETTLE_TIME = 100 -- for an abandoned call to end, which saves making a new connection
local MAX_QUEUED = 256

local OPTIONS = schema.record {
  fields = {
    size = schema.integer { min = 1, default = 8 },
    timeout = schema.duration { default = "10s" },
    settings = schema.map { of = schema.any(), default = {} },
    prepare = schema.boolean { default = false },
    decode = schema.boolean { default = false },
  },
}

---@class tw.postgres.Options
---@field size? integer # the most connections; 8
---@field timeout? number|string|false # for each call, connecting and queueing included; 10 s
---@field settings? table<string, string|number|boolean> # of the server's, for each connection
---@field prepare? boolean # whether each connection keeps statements, with the types that they had
---@field decode? boolean # whether arrays and JSON come as Lua values

---@class tw.postgres.Rows
---@field [integer] table<string, any>
---@field affected integer

---What a pool and a transaction both have.
---@class tw.postgres.Queries
---@field package run async fun(self, by_name: boolean, sql: string, ...): any, string?, string?
---@field package run_script function
---@field package call async fun(self, method: function, ...): any, string?, string?
local Queries = {}

---Runs one statement, whose $1, $2... are the values.
---@async
---@param sql string
---@return tw.postgres.Rows? rows, string? message, string? code
function Queries:query(sql, ...) return self:run(true, sql, ...) end

---As `query`, but each row is a list, of `rows.width` values.
---@async
---@param sql string
---@return table? rows, string? message, string? code
function Queries:lists(sql, ...) return self:run(false, sql, ...) end

---Runs any number of statements that take no values.
---@async
---@param sql string
---@return true? ok, string? message, string? code
function Queries:script(sql) return self:call(self.run_script, sql) end

---@class tw.postgres.Pool: tw.postgres.Queries
---@field label string # the URL, without a user, a password or options
---@field package target tw.postgres.Target
---@field package timeout number
---@field package settings table
---@field package prepare boolean
---@field package decode function|false
---@field package batches tw.postgres.Batches
---@field package subscriptions table<tw.postgres.Subscription, true>
---@field package permits tw.Gate
---@field package idle tw.postgres.Session[]
---@field package closed? true
local Pool = schema.merge(Queries, { __name = "tw.postgres.Pool" })
Pool.__index = Pool
Pool.run_script = Session.script_alone

---One of the pool's places, until it is closed.
---@class tw.postgres.Transaction: tw.postgres.Queries
---@field package pool tw.postgres.Pool
---@field package session tw.postgres.Session|false
---@field package is_set_up any
---@field package busy? boolean
---@field package is_ending? true
---@field package failure? { message: string, code: string } # why it can no longer commit
local Transaction = schema.merge(Queries, { __name = "tw.postgres.Transaction" })
Transaction.__index = Transaction
Transaction.run_script = Session.script

---@async
---@param session tw.postgres.Session
local function settle(session)
  session.deadline = core.now() + SETTLE_TIME
  if core.current() then return scopes.shield(2 * SETTLE_TIME, session.settle, session) end
  session:settle()
end

---@async
---@param lease tw.postgres.Transaction
local function give_back(lease)
  local pool, session = lease.pool, lease.session
  lease.session = false
  if session then
    local keep = lease.is_set_up and not lease.busy -- busy if another fiber is still reading
    if keep and not session:is_clean() then keep = pcall(settle, session) and session:is_clean() end
    if keep and not (pool.closed or session.is_stale) then
      pool.idle[#pool.idle + 1], session.used_at = session, core.now()
    else
      session:close()
    end
  end
  pool.permits:release()
end

Transaction.__close = give_back

---@async
---@param pool tw.postgres.Pool
---@return tw.postgres.Transaction? lease, string? message, string? code
local function reserve(pool, deadline)
  core.check_wait "query"
  local lease = setmetatable({ pool = pool, session = false, is_set_up = false }, Transaction)
  local acquired, problem, code = take_permit(pool.permits, deadline)
  if not acquired then return nil, pool.label .. ": " .. problem, code end
  return lease
end

---Gives a lease the connection that was used last, or a new one.
---@async
---@param lease tw.postgres.Transaction
---@return any ok, string? message, string? code
local function attach(lease, deadline)
  local pool = lease.pool
  if pool.closed then return nil, pool.label .. ": the pool is closed", "closed" end
  while pool.idle[1] do
    local session = table.remove(pool.idle)
    if session:is_usable(core.now()) then
      lease.session, lease.is_set_up, session.deadline = session, true, deadline
      return true
    end
    session:close()
  end
  local pgconn, problem, code = pool.target:connect(deadline)
  if not pgconn then return nil, Session.describe(pool.label, problem), code end
  local session = Session.new(pgconn, pool.label)
  lease.session, session.deadline = session, deadline
  lease.is_set_up, problem, code = session:set_up(pool.settings, pool.prepare)
  if lease.is_set_up and pool.decode then pgconn:note_types() end
  return lease.is_set_up, problem, code
end

---Calls `use(lease, ...)` with a connection, which goes back however that ends.
---@async
---@param pool tw.postgres.Pool
local function with_lease(pool, deadline, use, ...)
  local lease <close>, problem, code = reserve(pool, deadline)
  if not lease then return nil, problem, code end
  local attached
  attached, problem, code = attach(lease, deadline)
  if not attached then return nil, problem, code end
  return use(lease, ...)
end

---@async
local function call_once(lease, method, ...)
  local result, problem, code = method(lease.session, ...)
  if result and lease.session.pgconn:state() == "open" then
    error("the next statement may go to another connection: use transaction(), not BEGIN", 0)
  end
  return result, problem, code
end

---@async
---@package
function Pool:call(method, ...)
  return with_lease(self, core.now() + self.timeout, call_once, method, ...)
end

---@async
---@param facts tw.postgres.Facts
local function run_timed(lease, facts, ...)
  local began = core.now()
  local rows, problem, code = call_once(lease, Session.run_alone, ...)
  facts.cost = rows and core.now() - began or math.huge
  return rows, problem, code
end

---@async
---@param batch tw.postgres.Batch
local function run_batch(lease, batch, ...)
  batch:run(lease.session)
  if not batch.reads[2] then return run_timed(lease, ...) end
  return batch.rows[1]
end

---@async
---@param pool tw.postgres.Pool
---@param batch tw.postgres.Batch
---@return table? rows, string? message, string? code # none if the read is still to be made
local function lead(pool, deadline, batch, ...)
  local _followers <close> = batch
  local rows, problem, code = with_lease(pool, deadline, run_batch, batch, ...)
  if code == "overloaded" then batch.refusal = problem end
  return rows, problem, code
end

---@param pool tw.postgres.Pool
local function decoded(pool, rows, problem, code)
  if not rows then return nil, problem, code end
  local types = rows.types
  rows.types = nil
  rows, problem, code = pool.decode(rows, types)
  if rows then return rows end
  return nil, Session.describe(pool.label, problem), code
end

---@async
---@package
function Pool:run(by_name, sql, ...)
  local facts, deadline = facts_of(sql), core.now() + self.timeout
  local rows, problem, code
  local batches = self.batches
  if batches:admit(facts) and facts.values == select("#", ...) and core.current() then
    local batch
    batch, rows, problem, code = batches:join { sql, facts, by_name, ... }
    if batch then
      rows, problem, code = lead(self, deadline, batch, facts, by_name, sql, ...)
    end
  end
  if not (rows or code) then
    rows, problem, code = with_lease(self, deadline, run_timed, facts, by_name, sql, ...)
  end
  if self.decode then return decoded(self, rows, problem, code) end
  if rows then return rows end
  return nil, problem, code
end

---Further statements would each commit on their own, so the connection takes no more.
---@param tx tw.postgres.Transaction
---@param session tw.postgres.Session
local function stop_early(tx, session)
  session:close()
  if tx.failure then return end
  local message = "a statement ended the transaction: to commit or roll back, return"
  tx.failure = { message = message, code = "closed" }
  error(message, 0)
end

---@async
---@package
function Transaction:call(method, ...)
  local session = self.session
  if not session then error("the transaction has ended", 0) end
  if self.busy then error("another fiber is using the transaction", 0) end
  core.check_wait "query"
  if session.owed then
    session:close()
    self.failure = { message = self.pool.label .. ": a statement was cut short", code = "closed" }
  end
  local state = session.pgconn:state()
  if state == "broken" then return nil, self.failure.message, self.failure.code end

  session.deadline, self.busy = core.now() + self.pool.timeout, true
  local ok, result, problem, code = pcall(method, session, ...)
  self.busy = false
  if not ok then error(result, 0) end
  if result then
    -- Only ROLLBACK TO a savepoint succeeds once the server has seen a statement fail.
    if state == "failed" and session.pgconn:state() == "open" then self.failure = nil end
  elseif code ~= "25P02" then -- that one says only that an earlier statement failed
    self.failure = { message = problem, code = code }
  end
  if not self.is_ending and session:is_idle() then stop_early(self, session) end
  return result, problem, code
end

---@async
---@package
function Transaction:run(...)
  if self.pool.decode then return decoded(self.pool, self:call(Session.run, ...)) end
  return self:call(Session.run, ...)
end

---Sends a statement without waiting for it. Its failure is that of a later call, or of the commit.
---@async
---@param sql string
---@return true? ok, string? message, string? code
function Transaction:send(sql, ...)
  local ok, problem, code = self:call(Session.queue, sql, ...)
  if ok and self.session.queued >= MAX_QUEUED then
    ok, problem, code = self:call(Session.exchange)
  end
  return ok and true, problem, code
end

---@async
---@param tx tw.postgres.Transaction
local function commit(tx)
  tx.is_ending = true
  return tx:call(Session.commit)
end

---@async
---@param tx tw.postgres.Transaction
local function transact(tx, fn, ...)
  local begun, problem, code = tx:call(Session.begin)
  if not begun then return nil, problem, code end
  return conclude(tx, commit, fn(tx, ...))
end

---Calls `fn(tx, ...)` and commits. It rolls back instead if a statement failed, or if `fn` raises,
---is cancelled, or returns false or `nil, message`.
---@async
---@param fn async fun(tx: tw.postgres.Transaction, ...): ...
---@return any ... # what `fn` returned, true if that is nothing; or nil, message, code
function Pool:transaction(fn, ...)
  return with_lease(self, core.now() + self.timeout, transact, fn, ...)
end

---Listens for NOTIFY on the channels, with a connection of its own.
---@async
---@param ... string
---@return tw.postgres.Subscription? subscription, string? message, string? code
function Pool:listen(...) return Subscription.open(self, ...) end

---@param pool tw.postgres.Pool
local function close_idle(pool)
  while pool.idle[1] do
    table.remove(pool.idle):close()
  end
end

local pools = setmetatable({}, { __mode = "k" })

hooks.on_reclaim(function(is_end_of_run)
  if is_end_of_run then return end -- they keep no loop going, and serve the next run
  for pool in pairs(pools) do
    close_idle(pool)
  end
end)

---Closes the idle connections now, and the others as their calls end.
function Pool:close()
  self.closed = true
  for subscription in pairs(self.subscriptions) do
    subscription:close()
  end
  close_idle(self)
end
Pool.__close = Pool.close

local postgres = {}

---Makes a pool. It connects at its first call, and again whenever it has to.
---@param url string
---@param options? tw.postgres.Options
---@return tw.postgres.Pool? pool, string? message, string? code
function postgres.open(url, options)
  if type(url) ~= "string" then error("bad argument #1 to 'open' (a URL expected)", 2) end
  local checked = schema.check(OPTIONS, options or {})
  local target, problem, code = Target.parse(url)
  if not target then return nil, problem, code end
  local permits = Gate.new(checked.size, "postgres")
  local pool = setmetatable({
    target = target,
    label = target.label,
    timeout = checked.timeout or math.huge,
    settings = checked.settings,
    prepare = checked.prepare,
    permits = permits,
    idle = {},
    decode = checked.decode and require "tidewheel.postgres.decode",
    batches = Batches.new(checked.size, permits),
    subscriptions = setmetatable({}, { __mode = "k" }),
  }, Pool)
  pools[pool] = true
  return pool
end

return postgres
