--- Articles as mboxrd, a piece at a time.
local line_ends = require "tidewheel.news.mail.line_ends"

local SEPARATOR = "From mboxrd@tidewheel.invalid Thu Jan  1 00:00:00 1970\n"
local PIECE = 16 * 1024

local mbox = {}

---@param text string
---@return string
local function quote(text)
  text = line_ends.clean(text)
  if text:sub(-1) ~= "\n" then text = text .. "\n" end
  if not text:find("\nFrom ", 1, true) and not text:find(">From ", 1, true) then return text end
  return (text:gsub("\n(>*From )", "\n>%1"))
end

---Iterates over a group's numbers. Articles that arrive meanwhile are left out.
---@param store tw.news.Store
---@param group tw.news.Group
---@return fun(): integer?
function mbox.numbers(store, group)
  local from, on_page = group.low, function() end ---@type integer?, function
  return function()
    local digits = on_page()
    while not digits and from do
      local page
      page, from = store:numbers(group.name, from, group.high)
      on_page = page:gmatch "%d+"
      digits = on_page()
    end
    return digits and tonumber(digits, 10)
  end
end

---@param store tw.news.Store
---@param group? string # of the numbers that come without one
---@param next_number fun(): integer?, string? # is not called again after nil
---@return fun(): string?
function mbox.pieces(store, group, next_number)
  local ended = false
  return function()
    local entries, size = {}, 0
    while not ended and size < PIECE do
      local number, own_group = next_number()
      local text = number and store:text(own_group or group or "", number)
      ended = not number
      if text then
        entries[#entries + 1], size = SEPARATOR .. quote(text) .. "\n", size + #text
      end
    end
    return entries[1] and table.concat(entries)
  end
end

return mbox
