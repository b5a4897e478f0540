---@meta tidewheel.core.tickets

---@class tw.TicketKeys
---@field MAX integer # how many keys may be in use
---@field generate fun(): string
---@field use fun(key: string, ...: string) # the first seals; any opens
local tickets = {}

return tickets
