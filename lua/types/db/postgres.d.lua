---@meta tidewheel.core.postgres

---src/lua/db/postgres.c describes each function.
---@class tw.postgres.Pgconn
---@field connect fun(self): "r"|"w"|true|nil, string?
---@field fileno fun(self): integer?
---@field poll fun(self, events: string, ms: number): boolean
---@field prepare fun(self, name: string, sql: string): true?, string?
---@field describe fun(self, name: string): true?, string?
---@field pid fun(self): integer
---@field setting fun(self, name: string): string?
---@field query fun(self, sql: string|false, ...): boolean?, any
---@field flush fun(self): true?, string?
---@field script fun(self, sql: string): true?, string?
---@field send fun(self, name: string, formats: string, binary_rows: boolean, ...): boolean?, any
---@field sync fun(self): true?, any
---@field receive fun(self): true?, string?
---@field advance fun(self): "wait"|"rows"|"error"|"skipped"|"end"|"sync"|"copy"|nil, string
---@field rows fun(self, by_name: boolean): tw.postgres.Rows
---@field gather fun(self, results: table): "done"|"wait"|nil, boolean?
---@field note_types fun(self)
---@field keep_notifications fun(self)
---@field notification fun(self): string?, string
---@field types fun(self): integer[], integer[]
---@field error fun(self): string, string?, string?
---@field state fun(self): "idle"|"busy"|"open"|"failed"|"broken"
---@field close fun(self)

---@class tw.postgres.Library
---@field parse fun(url: string): table<string, string>?, table<string, string>
---@field start fun(options: table<string, string>): tw.postgres.Pgconn
local pq = {}

return pq
