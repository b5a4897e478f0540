--- What a driver watches and times. It is kept beside the driver, so that any table can be one.
local binding = require "tidewheel.core.driver"
local readiness = require "tidewheel.internal.fiber.readiness"

---@alias tw.Direction "read"|"write"

---One descriptor's entry. It answers to the names that other libraries ask a handle for.
---@class tw.Slot
---@field fd integer
---@field handle? tw.Handle
---@field read? function|true
---@field write? function|true
local Slot = { __name = "tw.Slot" }
Slot.__index = Slot

---@return integer fd # -1 once the handle is closed, even if its number is in use again
function Slot:getfd()
  local handle, fd = self.handle, self.fd
  if handle == nil then return fd end
  local open = handle == fd and binding.is_open(fd)
    or handle ~= fd and readiness.descriptor_of(handle) == fd
  return open and fd or -1
end
Slot.pollfd, Slot.fileno = Slot.getfd, Slot.getfd

---@class tw.Books
---@field by_handle table<tw.Handle, tw.Slot>
---@field by_fd table<integer, tw.Slot>
---@field watch_count integer
---@field timers table<any, any>
---@field timer_count integer
---@field scheduler? tw.Attachment # while the driver is attached

local books = {}

---@type table<tw.Driver, tw.Books>
local shelf = setmetatable({}, { __mode = "k" })

---@param driver tw.Driver
---@return tw.Books
function books.of(driver)
  local found = shelf[driver]
  if not found then
    found = { by_handle = {}, by_fd = {}, watch_count = 0, timers = {}, timer_count = 0 }
    shelf[driver] = found
  end
  return found
end

---@param fd integer
---@param handle? tw.Handle
---@return tw.Slot
function books.slot(fd, handle) return setmetatable({ fd = fd, handle = handle }, Slot) end

return books
