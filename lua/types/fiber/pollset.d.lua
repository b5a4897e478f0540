---@meta tidewheel.core.pollset

---@class tw.PollSet
---@field put fun(self: tw.PollSet, fd: integer, key: integer, read: any, write: any): true?, string?, string?
---@field remove fun(self: tw.PollSet, fd: integer)
---@field collect fun(self: tw.PollSet, list: integer[]): integer
---@field pollfd fun(self: tw.PollSet): integer
---@field close fun(self: tw.PollSet)

---@type fun(): tw.PollSet?, string?, string?
local pollset

return pollset
