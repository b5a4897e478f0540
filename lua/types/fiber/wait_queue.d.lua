---@meta tidewheel.core.wait_queue
--- First come, first served queues of parked fibers.

---@class tw.WaitQueue
local WaitQueue = {}

---With `pass_on`, a wake-up hands something over, such as a lock. If its receiver is cancelled
---before it runs, `pass_on(owner)` is called to offer it again.
---@param owner? any
---@param pass_on? fun(owner: any)
---@param sheds? boolean # when overloaded, it serves the newest and wakes stale waiters as `wake_all` does
---@return tw.WaitQueue
function WaitQueue.new(owner, pass_on, sheds) end

---Parks the fiber in one queue or several. Returns nothing after `ms`.
---@async
---@param name string # of the wait, for errors and dumps
---@param ms? number|string
---@param ... any # each queue, and after it the value that the fiber brings to it
---@return boolean alone # false if the whole queue was woken
---@return integer? which
function WaitQueue.wait(name, ms, ...) end

---@return boolean woken
---@return any value # that the fiber brought
function WaitQueue:wake_one() end

function WaitQueue:wake_all() end

---@return integer fibers
function WaitQueue:count() end

return WaitQueue
