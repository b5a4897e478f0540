--- Hands a store's changes to its commit function.

---@class tw.news.CommitQueue
---@field private commit tw.news.Commit
local CommitQueue = {}
CommitQueue.__index = CommitQueue

---@param commit tw.news.Commit
---@return tw.news.CommitQueue
function CommitQueue.new(commit) return setmetatable({ commit = commit }, CommitQueue) end

---Returns once the change is durable, or refused.
---@async
---@param change tw.news.Change
---@return tw.news.Result? result, string? message, string? code
function CommitQueue:submit(change)
  local results, message, code = self.commit { change }
  if not results then return nil, message, code end
  if results[1].code then return nil, results[1].message, results[1].code end
  return results[1]
end

return CommitQueue
