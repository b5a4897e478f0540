--- When a pool has more callers than connections, its reads share round trips to the server.
---
--- The first of them leads: it queues for a connection as any call does, and then sends for all.
--- A batch gives rows or nothing. If it fails, stalls or loses its leader, each caller goes on by
--- itself. That repeats no effect, since it is read-only and commits only after its rows have come.
local WaitQueue = require "tidewheel.core.wait_queue"
local core = require "tidewheel.core"

local MAX_READS = 32
local MAX_COST = 10 -- the milliseconds that a batch is expected to take
local PATIENCE = 50 -- and those after which it is given up

---The SQL, its facts, whether its rows go by name, and then its values.
---@alias tw.postgres.Read [string, tw.postgres.Facts, boolean, ...]

---One pool's batches.
---@class tw.postgres.Batches
---@field package size integer # of the pool
---@field package permits tw.Gate
---@field package forming tw.postgres.Batch|false
---@field package reads integer # in all batches
---@field package crowd integer # how many those were when the last batch ended
local Batches = {}
Batches.__index = Batches

---@class tw.postgres.Batch
---@field reads tw.postgres.Read[]
---@field rows table<integer, table> # for each read that has been answered
---@field refusal? string # of an overloaded pool, which goes for all
---@field package room integer # for further reads
---@field package cost number
---@field package followers tw.WaitQueue|false
---@field package all tw.postgres.Batches
local Batch = {}
Batch.__index = Batch

function Batch:__close()
  local all, followers = self.all, self.followers
  if not followers then return end
  self.followers, self.room = false, 0
  all.crowd, all.reads = all.reads, all.reads - #self.reads
  if all.forming == self then all.forming = false end
  followers:wake_all()
end

---Sends the reads, unless nobody has joined the leader.
---@async
---@param session tw.postgres.Session
function Batch:run(session)
  local _followers <close> = self
  local reads = self.reads
  if not reads[2] then core.yield() end -- others may be about to ask
  self.room = 0
  if not reads[2] then return end
  local began, deadline = core.now(), session.deadline
  session.deadline = math.min(deadline, began + PATIENCE)
  local cost = session:run_together(reads, self.rows) and (core.now() - began) / #reads or math.huge
  session.deadline = deadline
  for i = 1, #reads do
    reads[i][2].cost = cost
  end
end

---@param size integer
---@param permits tw.Gate
---@return tw.postgres.Batches
function Batches.new(size, permits)
  local all = { size = size, permits = permits, forming = false, reads = 0, crowd = 0 }
  return setmetatable(all, Batches)
end

---Whether the pool is busy, and a statement only reads and was quick the last time.
---@param facts tw.postgres.Facts
---@return boolean
function Batches:admit(facts)
  return facts.only_reads
    and facts.cost <= MAX_COST / 2
    and (self.crowd > self.size or self.permits:available() == 0)
end

---Adds a read to the batch that is forming, and waits for its rows. If there is none with room, it
---begins one, which the caller has to run and to close.
---@async
---@param read tw.postgres.Read
---@return tw.postgres.Batch? batch, table? rows, string? message, string? code
function Batches:join(read)
  local batch, cost = self.forming, read[2].cost
  self.reads = self.reads + 1
  if batch and batch.room > 0 and batch.cost + cost <= MAX_COST then
    local place = #batch.reads + 1
    batch.reads[place], batch.room, batch.cost = read, batch.room - 1, batch.cost + cost
    WaitQueue.wait("query", nil, batch.followers)
    return nil, batch.rows[place], batch.refusal, batch.refusal and "overloaded"
  end
  -- While connections are free, the reads are spread over half of them. Larger batches cost both
  -- sides less, and the other half is there for slow statements and transactions.
  local most = self.permits:available() > 1 and 2 * self.crowd // self.size + 1 or MAX_READS
  local begun = setmetatable({
    reads = { read },
    rows = {},
    room = math.min(most, MAX_READS) - 1,
    cost = cost,
    followers = WaitQueue.new(),
    all = self,
  }, Batch)
  self.forming = begun
  return begun
end

return Batches
