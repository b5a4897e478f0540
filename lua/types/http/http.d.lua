---@meta tidewheel.core.http

---@alias tw.ReadRequest async fun(conn: tw.Connection): tw.Request?, any, integer?, string?

---HTTP/1.1 on the wire. The C sources describe each function.
---@class tw.HttpWire
---@field OLD integer
---@field CLOSE integer
---@field HEAD_ONLY integer
---@field CONTINUE integer
---@field CHUNKS integer
---@field BEHIND integer
---@field SWITCHED integer
---@field ANY_CASE table # the metatable that lets a table of lower-case names take any case
---@field REQUEST table # the metatable of a request, which Lua fills in
---@field MAX_SEGMENTS integer
---@field request_reader fun(max_line: any, max_head: any, max_fields: any, max_chunk_line: any): tw.ReadRequest
---@field read_chunks async fun(conn: tw.Connection, max_line: integer, after_data?: boolean, lenient?: boolean): string?, any
---@field skip_trailers async fun(conn: tw.Connection, max_head: integer, max_fields: integer, lenient?: boolean): true?, any
---@field write_response async fun(conn: tw.Connection, flags: integer, status: integer, headers?: tw.Headers, body?: string|integer): integer?, integer?
---@field fields fun(head: string): table<string, string>
---@field field fun(head: string, name: string): string?
---@field is_conditional fun(head: string): boolean
---@field target fun(head: string): string
---@field parse_form fun(text: string, with_lists?: boolean, max_pairs?: integer): table?, table?
---@field cookies fun(field: string): table<string, string>
---@field escape fun(text: string|number): string
---@field query fun(head: string, with_lists?: boolean): table, table?
---@field kept_lines fun(head: string, dropped: table<string, true>): string, boolean
---@field kept_fields fun(head: string, dropped: table<string, true>): tw.Headers, boolean
---@field copy_fields fun(headers: table, join: fun(old: any, new: any): any): tw.Headers
---@field find_route fun(root: tw.RouteNode, path: string, escaped: any, method: string, allowed?: table): tw.App?, any, tw.Route
---@field unescape fun(text: string): string?
---@field reason fun(status: integer): string
---@field take_counts fun(): table<integer, integer>
---@field mask fun(url: string): string
---@field log_request fun(log: tw.LogFile, conn: tw.Connection, head: string, status?: integer, bytes?: any, started: any, req: table, sent?: integer)
local wire = {}

return wire
