---@meta tidewheel.core.http

---HTTP/1.1 on the wire. The C sources describe each function.
---@class tw.HttpWire
---@field OLD integer
---@field CLOSE integer
---@field HEAD_ONLY integer
---@field CONTINUE integer
---@field CHUNKS integer
---@field ESCAPED integer
---@field SWITCHED integer
---@field read_request async fun(conn: tw.Connection, max_line: any, max_head: any, max_fields: any): string?, any, string, integer, integer?
---@field read_chunk_size async fun(conn: tw.Connection, max_line: integer): integer?, any
---@field skip_trailers async fun(conn: tw.Connection, max_head: integer, max_fields: integer): true?, any
---@field write_response async fun(conn: tw.Connection, flags: integer, status: integer, headers?: tw.Headers, body?: string|integer): integer?, integer?
---@field fields fun(head: string): table<string, string>
---@field field fun(head: string, name: string): string?
---@field is_conditional fun(head: string): boolean
---@field target fun(head: string): string
---@field parse_form fun(text: string, all?: boolean): table
---@field query fun(head: string, all?: boolean): table
---@field segment fun(path: string, slash: integer): string, integer?
---@field unescape fun(text: string): string?
---@field reason fun(status: integer): string
local wire = {}

return wire
