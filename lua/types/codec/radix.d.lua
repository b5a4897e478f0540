---@meta tidewheel.core.radix

---Bytes as text (RFC 4648). A decoder gives nil, a message and "invalid" for any other text.
---@class tw.CoreRadix
---@field base64 fun(bytes: string): string # padded, on one line
---@field base64url fun(bytes: string): string # with `-` and `_`, and without padding
---@field hex fun(bytes: string): string # in lower case
---@field from_base64 fun(text: string): string?, string?, string?
---@field from_base64url fun(text: string): string?, string?, string? # padded or not
---@field from_hex fun(text: string): string?, string?, string?
local radix = {}

return radix
