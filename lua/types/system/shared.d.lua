---@meta tidewheel.core.shared

---src/lua/system/shared.c describes each method.
---@class tw.SharedMemory: tw.SharedValues
---@field peek fun(self, key: string): string|integer|nil, boolean?
---@field swap fun(self, key: string, value, ms?: number, old, is_encoded?: boolean): true?, string?
---@field list fun(self, prefix: string, cursor: integer): string, integer
---@field choose fun(self)
---@field capacity fun(self): integer
---@field publish fun(self, topic: string, bytes: string, is_relayed?: boolean): true
---@field position fun(self, go_there?: boolean): integer
---@field receive fun(self): integer?, string?, string
---@field fileno fun(self): integer
---@field close fun(self)

---@class tw.CoreShared
---@field MAX_NAME integer
---@field MAX_VALUE integer
---@field check fun(call: string, name: any, by?: any, ms?: any): integer?, string?
---@field token fun(): string
---@field shortcut fun(name: "get"|"set"|"incr", general: function): function
---@field size fun(capacity: integer): integer
---@field open fun(fd: integer): tw.SharedMemory?, string?, string?
local shared = {}

return shared
