---@meta tidewheel.core.http_client

---A client's side of HTTP/1.1. The C source describes each function.
---@class tw.HttpClientWire
---@field UNTIL_CLOSE integer
---@field read_response async fun(conn: tw.Connection, max_head: integer, answers_head: boolean): integer|false|nil, any, any, boolean|"limited", string?
---@field parse_response fun(head: string, answers_head: boolean): integer?, any, any, boolean|"limited"
---@field is_token fun(text: string): boolean
---@field is_field_value fun(text: string): boolean
local wire = {}

return wire
