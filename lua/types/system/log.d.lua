---@meta tidewheel.core.log

---Lines on their way to a descriptor. No method waits for it.
---@class tw.LogFile
local LogFile = {}

---Adds a line to an access log. Mask any password in `request` first.
---@param conn tw.Connection
---@param request? string
---@param status? integer
---@param bytes? integer
---@param started? number|false # from `tw.now()`
---@param user? any # logged if it is a string or a number
function LogFile:write(conn, request, status, bytes, started, user) end

---@param line string
---@return boolean written
function LogFile:send(line) end

---@return integer count
---@return string? cause
function LogFile:dropped() end

---@class tw.CoreLog
---@field file fun(fd: integer, name: string, json?: boolean): tw.LogFile
---@field printable fun(text: string, json?: boolean): string
---@field flush fun()
local log = {}

return log
