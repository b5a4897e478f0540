--- A database in a file, with the methods of `tidewheel.postgres`.
--- A read is tried on the loop, and made again on a thread if it would wait or take long. Writes
--- take turns on one connection, always on a thread.
local Connections = require "tidewheel.sqlite.connections"
local binding = require "tidewheel.core.sqlite"
local conclude = require "tidewheel.internal.sql.conclude"
local core = require "tidewheel.core"
local schema = require "tidewheel.schema"
local statements = require "tidewheel.sqlite.statements"
local types = require "tidewheel.sqlite.types"

local facts_of, flatten = statements.facts_of, statements.flatten

local WRITER = [[
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = FULL;
  PRAGMA fullfsync = ON;
  PRAGMA foreign_keys = ON;
  PRAGMA journal_size_limit = 33554432;
]]
local READER = "PRAGMA query_only = ON; SELECT count(*) FROM sqlite_master;"
local ON_LOOP = "PRAGMA mmap_size = 0; PRAGMA temp_store = MEMORY;" -- or it could wait for the disk

local LONE_BEGIN = "the next statement may be another caller's: use transaction(), not BEGIN"
local OWN_TURN = "this would wait for the fiber's own transaction to end: write through its `tx`"
local ABORTED = "an earlier statement failed, so the transaction can only roll back"

local OPTIONS = schema.record {
  fields = {
    size = schema.integer { min = 1, default = 3 },
    timeout = schema.duration { default = "10s" },
    settings = schema.map { of = schema.any(), default = {} },
    decode = schema.boolean { default = false },
  },
}

---@class tw.sqlite.Options
---@field size? integer # the most reads that run on threads at once; 3
---@field timeout? number|string|false # for each call, queueing included; 10 s
---@field settings? table<string, string|number|boolean> # pragmas, for each connection
---@field decode? boolean # whether columns that are declared as JSON come as Lua values

---What a database and a transaction both have.
---@class tw.sqlite.Queries
---@field package call async fun(self, shape: string, sql: string, ...): any, string?, string?
local Queries = {}

---Runs one statement, whose $1, $2... are the values.
---@async
---@param sql string
---@return tw.postgres.Rows? rows, string? message, string? code
function Queries:query(sql, ...) return self:call("query", sql, flatten(...)) end

---As `query`, but each row is a list, of `rows.width` values.
---@async
---@param sql string
---@return table? rows, string? message, string? code
function Queries:lists(sql, ...) return self:call("lists", sql, flatten(...)) end

---Runs any number of statements that take no values.
---@async
---@param sql string
---@return true? ok, string? message, string? code
function Queries:script(sql) return self:call("script", sql) end

---@class tw.sqlite.Pool: tw.sqlite.Queries
---@field label string # the path
---@field package timeout number
---@field package decodes boolean
---@field package on_loop tw.sqlite.Connection|false
---@field package readers tw.sqlite.Connections
---@field package writer tw.sqlite.Connections
---@field package holder? tw.Fiber|true # whose transaction is open; true outside a fiber
---@field package temporary? string # the file to remove at the end
local Pool = schema.merge(Queries, { __name = "tw.sqlite.Pool" })
Pool.__index = Pool

---@class tw.sqlite.Transaction: tw.sqlite.Queries
---@field package pool tw.sqlite.Pool
---@field package connection tw.sqlite.Connection|false
---@field package busy? boolean
---@field package failure? { message: string, code: string } # why it can no longer commit
local Transaction = schema.merge(Queries, { __name = "tw.sqlite.Transaction" })
Transaction.__index = Transaction

---Makes what a connection's call returned into what the user's does.
---@param pool tw.sqlite.Pool
---@return any result, string? message, string? code
local function finish(pool, result, detail, code)
  if result and detail and pool.decodes then
    result, detail, code = statements.decode(result, detail)
  end
  if result then return result end
  return nil, ("%s: %s"):format(pool.label, detail:gsub("%c+", " ")), code
end

---@async
---@param connection tw.sqlite.Connection
local function call_alone(connection, ms, shape, sql, ...)
  local result, detail, code = connection:call(shape, ms, sql, ...)
  if result and connection:state() == "open" then error(LONE_BEGIN, 0) end
  return result, detail, code
end

---@param pool tw.sqlite.Pool
local function check_turn(pool)
  if pool.holder == (core.current() or true) then error(OWN_TURN, 0) end
end

---@async
---@package
function Pool:call(shape, sql, ...)
  local facts, timeout = facts_of(sql), self.timeout
  core.check_wait "query"
  sql = facts.sql
  if shape == "script" then
    if not facts.stands_alone then sql = "BEGIN IMMEDIATE;" .. sql .. "\n;COMMIT" end
  elseif facts.may_only_read and self.on_loop then
    local rows, detail, code = self.on_loop:call(shape, 0, sql, ...)
    if rows == nil then
      rows, detail, code = self.readers:with(timeout, call_alone, shape, sql, ...)
    elseif core.current() then
      core.pace()
    end
    if rows ~= false then return finish(self, rows, detail, code) end
  end
  check_turn(self)
  return finish(self, self.writer:with(timeout, call_alone, shape, sql, ...))
end

---SQLite would let a transaction go on after a failed statement, and commit the rest. As in
---PostgreSQL, it can then only roll back, to a savepoint or altogether.
---@async
---@package
function Transaction:call(shape, sql, ...)
  local pool, connection, facts = self.pool, self.connection, facts_of(sql)
  if not connection then error("the transaction has ended", 0) end
  if self.busy then error("another fiber is using the transaction", 0) end
  core.check_wait "query"
  if connection:state() ~= "open" then return nil, self.failure.message, self.failure.code end
  if self.failure and not facts.rolls_back then return finish(pool, nil, ABORTED, "25P02") end

  self.busy = true
  local ok, result, problem, code =
    pcall(connection.call, connection, shape, pool.timeout, facts.sql, ...)
  self.busy = false
  if ok and result and connection:state() == "idle" then
    ok, result = false, "a statement ended the transaction: to commit or roll back, return"
  end
  if not ok then
    if connection:state() ~= "open" then
      connection:close()
      self.failure = { message = pool.label .. ": a statement was cut short", code = "closed" }
    end
    error(result, 0)
  end
  result, problem, code = finish(pool, result, problem, code)
  self.failure = not result and { message = problem, code = code } or nil
  return result, problem, code
end

---Runs a statement whose rows are not wanted.
---@async
---@param sql string
---@return true? ok, string? message, string? code
function Transaction:send(sql, ...)
  local rows, problem, code = self:lists(sql, ...)
  return rows and true, problem, code
end

function Transaction:__close()
  self.connection, self.pool.holder = false, nil
end

---@async
---@param tx tw.sqlite.Transaction
local function commit(tx)
  local connection = tx.connection --[[@as tw.sqlite.Connection]]
  if tx.busy then error("another fiber is using the transaction", 0) end
  core.check_wait "query"
  return finish(tx.pool, connection:call("script", tx.pool.timeout, "COMMIT"))
end

---@async
---@param connection tw.sqlite.Connection
---@param pool tw.sqlite.Pool
---@return table? results, string? message, string? code
local function transact(connection, ms, pool, fn, ...)
  local begun, problem, code = connection:call("script", ms, "BEGIN IMMEDIATE")
  if not begun then return nil, problem, code end
  local tx <close> = setmetatable({ pool = pool, connection = connection }, Transaction)
  pool.holder = core.current() or true
  return table.pack(conclude(tx, commit, fn(tx, ...)))
end

---Calls `fn(tx, ...)` and commits. It rolls back instead if a statement failed, or if `fn` raises,
---is cancelled, or returns false or `nil, message`. Other writers wait meanwhile.
---@async
---@param fn async fun(tx: tw.sqlite.Transaction, ...): ...
---@return any ... # what `fn` returned, true if that is nothing; or nil, message, code
function Pool:transaction(fn, ...)
  core.check_wait "query"
  check_turn(self)
  local results, problem, code = self.writer:with(self.timeout, transact, self, fn, ...)
  if not results then return finish(self, nil, problem, code) end
  return table.unpack(results, 1, results.n)
end

---Closes the idle connections now, and the others as their calls end.
function Pool:close()
  if self.on_loop then self.on_loop:close() end
  self.on_loop = false
  self.readers:close()
  self.writer:close()
  for _, suffix in ipairs(self.temporary and { "", "-wal", "-shm", "-lock" } or {}) do
    os.remove(self.temporary .. suffix)
  end
  self.temporary = nil
end
Pool.__close, Pool.__gc = Pool.close, Pool.close

---@async
---@param pool tw.sqlite.Pool
---@return any ok, string? message, string? code
local function start(pool, file, settings)
  local ok, problem = binding.make_file(file)
  if not ok then return nil, assert(problem):sub(#file + 3), "unavailable" end
  local code
  ok, problem, code = pool.writer:with(pool.timeout, function() return true end)
  if not ok and code ~= "25006" then return nil, problem, code end -- it may be only for reading
  local on_loop = binding.connect(file, false)
  pool.on_loop = on_loop
  ok, problem, code = on_loop:call("script", pool.timeout, READER .. settings .. ON_LOOP)
  if not ok then return nil, problem, code end
  ok, problem, code = on_loop:call("lists", pool.timeout, types.UNSAFE_COLUMN)
  if not ok then return nil, problem, code end
  if ok[1] then return nil, ok[1][1], "unavailable" end
  on_loop:serve()
  return true
end

local sqlite = {}

---Opens a database, and makes its file if there is none.
---@async
---@param path string # or ":memory:", for one that lasts until it is closed
---@param options? tw.sqlite.Options
---@return tw.sqlite.Pool? db, string? message, string? code
function sqlite.open(path, options)
  if type(path) ~= "string" or path == "" or path:find "\0" then
    error("bad argument #1 to 'open' (the path of a file expected)", 2)
  end
  if path:find "^%a+://" then error("bad argument #1 to 'open' (a path expected, not a URL)", 2) end
  local checked = schema.check(OPTIONS, options or {})
  local temporary = path == ":memory:" and os.tmpname() or nil
  -- With a folder in front, no name has a special meaning to SQLite.
  local file = temporary or path:find "^/" and path or "./" .. path
  local settings = (temporary and "PRAGMA synchronous = OFF;" or "")
    .. statements.pragmas(checked.settings)
  local pool = setmetatable({
    label = path,
    timeout = checked.timeout or math.huge,
    decodes = checked.decode,
    temporary = temporary,
    on_loop = false,
    readers = Connections.new(file, false, checked.size, READER .. settings),
    writer = Connections.new(file, true, 1, WRITER .. settings),
  }, Pool)
  local ok, problem, code = finish(pool, start(pool, file, settings))
  if ok then return pool end
  pool:close()
  return nil, problem, code
end

return sqlite
