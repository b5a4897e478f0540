---@meta tidewheel.core.zlib
--- gzip data in pieces. Both kinds of object are `<close>` values.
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

return zlib
