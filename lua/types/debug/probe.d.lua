---@meta tidewheel.core.probe

---@class tw.Tap
---@field take fun(self: tw.Tap): { outgoing: boolean, size: integer, bytes: string }[], integer

---src/lua/debug/probe.c describes each function.
---@class tw.Probe
---@field connection fun(object: any): table?
---@field timers fun(fiber: tw.Fiber): table[]
---@field hold fun(fiber: tw.Fiber)
---@field release fun(fiber: tw.Fiber, ms: number)
---@field descriptors fun(): integer?
---@field tap fun(conn: tw.Connection): tw.Tap
local probe = {}

return probe
