---@meta tidewheel.core.http2

---@class tw.Http2Stream: tw.Outlet
---@field request fun(self, conn: tw.Connection): tw.Request?, any, integer?
---@field invite fun(self)
---@field await_input async fun(self): integer?, string?, string?
---@field unread fun(self): integer
---@field read fun(self, size: integer): string?, string?, string?
---@field finish fun(self)

---@class tw.Http2Session
---@field step async fun(self): true?, string?
---@field go_away fun(self)
---@field close fun(self)

---HTTP/2 on the wire. The C sources describe each function.
---@class tw.Http2Wire
---@field session fun(conn: tw.Connection, limits: table, serve: function): tw.Http2Session
local http2 = {}

return http2
