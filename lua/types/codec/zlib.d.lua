---@meta tidewheel.core.zlib
--- Compression. Deflaters and inflaters work on gzip data in pieces, on any thread, and are
--- `<close>` values. The other functions are for the loop's thread.
local zlib = {}

---@class tw.Deflater
---@field feed fun(self, text: string, mode?: "more"|"flush"|"finish"): string
---@field close fun(self)

---`feed` gives up to 64 KiB, the offset to go on from, and whether the data could end there; or
---nothing if it is damaged.
---@class tw.Inflater
---@field feed fun(self, bytes: string, offset: integer): string?, integer, boolean
---@field close fun(self)

---@param level integer # 1 to 9
---@return tw.Deflater
function zlib.deflater(level) end

---@return tw.Inflater
function zlib.inflater() end

---Several times as fast as a deflater, for a few percent more size.
---@param text string
---@return string
function zlib.gzip(text) end

---Compresses a message by itself, as RFC 7692 has it.
---@param message string
---@param window_bits integer
---@return string? # nil if it would be no shorter
function zlib.deflate_message(message, window_bits) end

---@param bytes string
---@param max integer
---@return string? message
---@return ("too_long"|"corrupt")? problem
function zlib.inflate_message(bytes, max) end

return zlib
