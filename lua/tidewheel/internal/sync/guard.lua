--- What `semaphore:guard()` and `mutex:guard()` return: a `<close>` value that releases once.

---@class tw.Guard
---@field package holder any
---@field package undo fun(holder: any)|false
local Guard = { __name = "tw.Guard" }
Guard.__index = Guard

---Releases before the block ends.
function Guard:release()
  local undo = self.undo
  self.undo = false
  if undo then undo(self.holder) end
end

Guard.__close = Guard.release

---Make it before acquiring: if memory ran out in between, nobody would ever release.
---@param holder any
---@param undo fun(holder: any)
---@return tw.Guard
local function guard(holder, undo) return setmetatable({ holder = holder, undo = undo }, Guard) end

return guard
