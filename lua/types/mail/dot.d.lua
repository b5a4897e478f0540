---@meta tidewheel.core.dot
--- Dot-stuffed blocks (RFC 3977 section 3.1.1).
local dot = {}

---Turns bare LF into CRLF, ends the last line and doubles leading dots. Adds no terminator.
---@param text string
---@return string stuffed
---@return integer size # without the added dots
---@return integer lines
function dot.stuff(text) end

---Removes leading dots, stopping after a terminator.
---@param stuffed string
---@return string text, integer? used
function dot.unstuff(stuffed) end

---Stuffs a block that comes in chunks, cut anywhere.
---@class tw.dot.Encoder
---@field feed fun(self: tw.dot.Encoder, chunk: string): string
---@field finish fun(self: tw.dot.Encoder): string # ends the last line and gives the terminator

---@return tw.dot.Encoder
function dot.encoder() end

---Unstuffs a block that comes in chunks, cut anywhere. Only CRLF, dot, CRLF ends it; the second
---result then says how many bytes of this chunk belong to it.
---@class tw.dot.Decoder
---@field feed fun(self: tw.dot.Decoder, chunk: string): string, integer?

---@return tw.dot.Decoder
function dot.decoder() end

---Reads a whole block or nothing.
---@async
---@param conn tw.Connection
---@param max number
---@return string|false|nil text # false if it is longer than `max`
---@return string? message
---@return string? code
function dot.read_whole(conn, max) end

---Feeds the decoder what a connection has received, and leaves unread what follows the block.
---@async
---@param conn tw.Connection
---@param decoder tw.dot.Decoder
---@return string? piece
---@return boolean|string is_last # or the failure's message
---@return string? code
function dot.read(conn, decoder) end

return dot
