---Commits a transaction, unless a statement failed or its function gave false or `nil, message`.
---@async
---@param tx any # its `failure` is the message and code of a statement that failed
---@param commit async fun(tx: any): any, string?, string?
---@param ... any # what the function returned
---@return any ... # the same, or true if that is nothing; or nil, message, code
local function conclude(tx, commit, ...)
  local count, first = select("#", ...), ...
  if count > 0 and not first and (first == false or count > 1) then return ... end
  if tx.failure then return nil, tx.failure.message, tx.failure.code end
  local committed, problem, code = commit(tx)
  if not committed then return nil, problem, code end
  if first == nil then return true end
  return ...
end

return conclude
