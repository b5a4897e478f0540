---@meta tidewheel.core.hook

---src/lua/debug/hook.c describes each function.
---@class tw.Hook
---@field follow fun(on_line?: function, places?: { line?: integer, name?: string, fiber?: integer }[])
---@field resume fun(fiber: tw.Fiber)
---@field tick fun(on_tick?: function): true?, string?, string?
---@field loop_ms fun(): integer
---@field has_input fun(fd: integer): boolean
local hook = {}

return hook
