---@meta tidewheel.core.driver

---Directions are bits: 1 for reading and 2 for writing.
---@class tw.DriverBinding
---@field engage fun(ceiling?: integer): true?, integer?
---@field disengage fun()
---@field next_change fun(): integer?, integer
---@field report fun(fd: integer, direction: integer)
---@field refuse fun(fd: integer): boolean
---@field has_news fun(): boolean
---@field is_part_of fun(fd: integer, value: any): boolean
---@field is_open fun(fd: integer): boolean
local binding = {}

return binding
