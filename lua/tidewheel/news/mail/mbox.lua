--- Articles as mboxrd, a piece at a time.
local Article = require "tidewheel.news.mail.article"
local line_ends = require "tidewheel.news.mail.line_ends"
local spooled = require "tidewheel.news.spooled"

local SEPARATOR = "From mboxrd@tidewheel.invalid Thu Jan  1 00:00:00 1970\n"
local PIECE = 8 * 1024

local mbox = {}

local function quote(text)
  if not text:find("\nFrom ", 1, true) and not text:find(">From ", 1, true) then return text end
  return (text:gsub("\n(>*From )", "\n>%1"))
end

---@param text string
local function entry(text)
  text = Article.with_own_id(line_ends.clean(text))
  return SEPARATOR .. quote(text) .. (text:sub(-1) == "\n" and "\n" or "\n\n")
end

---The entry of a large article, in pieces. One may end within a line that needs quoting, so the
---start of a "From " is held back, and the next piece is told whether it follows only ">"s.
---@param large tw.news.Spooled
---@return fun(): string?
local function entry_pieces(large)
  local next_piece = spooled.range(large, large.offset, large.size, Article.with_own_id(large.head))
  local opening, context, held = SEPARATOR, "", ""
  local ending = "\n\n" ---@type string?
  return function()
    local piece = ending and next_piece()
    if not piece then
      piece, ending = ending and held .. ending, nil
      return piece
    end
    local text, skipped = quote(context .. held .. piece), #context
    local last_line = text:match "^.*\n()"
    local tail = last_line and text:match("^>*(F?r?o?m?)$", last_line)
    context, held = tail and "\n" or "", tail or ""
    ending = piece:sub(-1) == "\n" and "\n" or "\n\n"
    text, opening = opening .. text:sub(skipped + 1, #text - #held), ""
    return text
  end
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
  local ended, more_of_large = false, nil
  ---@async
  return function()
    local entries, size = {}, 0
    while not ended and size < PIECE do
      local piece = more_of_large and more_of_large()
      if not piece then
        local number, own_group = next_number()
        local text = number and spooled.text(store, own_group or group or "", number)
        ended, more_of_large = not number, type(text) == "table" and entry_pieces(text)
        piece = type(text) == "string" and entry(text) or nil
      end
      entries[#entries + 1], size = piece, size + #(piece or "")
    end
    return entries[1] and table.concat(entries)
  end
end

return mbox
