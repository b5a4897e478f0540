--- Group commit: the changes that come while one transaction is under way share the next.
--- They keep their order. Each batch is a fiber of its own, so a caller that is cancelled takes no
--- one else's change with it, and its own may still be committed.
local tw = require "tidewheel"

---@class tw.news.CommitQueue
---@field private commit tw.news.Commit
---@field private gathering? tw.news.Change[] # the batch that has yet to start
---@field private latest? tw.Fiber # that of the newest batch
local CommitQueue = {}
CommitQueue.__index = CommitQueue

---@param commit tw.news.Commit # may wait
---@return tw.news.CommitQueue
function CommitQueue.new(commit) return setmetatable({ commit = commit }, CommitQueue) end

---@async
---@private
function CommitQueue:run(batch, previous)
  if previous then pcall(previous.await, previous) end -- its failure is for its own callers
  self.gathering = nil
  return self.commit(batch)
end

---Returns once the change is durable, or has failed.
---@async
---@param change tw.news.Change
---@return tw.news.Result? result, string? message, string? code
function CommitQueue:submit(change)
  if not self.gathering or self.latest:is_done() then
    local batch = {}
    self.latest, self.gathering = tw.fiber(self.run, self, batch, self.latest), batch
  end
  local index = #self.gathering + 1
  self.gathering[index] = change
  local results, message, code = self.latest:await()
  return results and results[index], message, code
end

return CommitQueue
