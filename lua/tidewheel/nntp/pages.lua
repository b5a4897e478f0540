--- Listings of any length. Between two pages there is only a position: no query, and no fiber.
local pages = {}

local FIRST_PAGES, FIRST_BYTES = 4, 16 * 1024

---A method such as `Store:overview`. It gives a page of a range, and where the next page starts.
---@alias tw.nntp.Page async fun(store: tw.news.Store, ...): string, integer?

---Reads a range's first page now, so that a failure can still be answered with a status line.
---@async
---@param store tw.news.Store
---@param page tw.nntp.Page
---@param group string
---@param first integer
---@param last integer
---@param field? string # passed on to `page`
---@return string text
---@return (async fun(): string?)? rest # gives the other pages, if there are any
function pages.of_range(store, page, group, first, last, field)
  local text, position = page(store, group, first, last, field)
  if not position then return text end
  local bounds = store:group(group) -- articles that come meanwhile do not prolong the listing
  last = math.min(last, bounds and bounds.high or 0)

  ---@async
  local function rest()
    if not position then return nil end
    local next_text
    next_text, position = page(store, group, position, last, field)
    return next_text
  end
  return text, rest
end

---Reads the first few pages now, which is all of most listings.
---@async
---@param next_page async fun(): string?
---@return string text
---@return (async fun(): string?)? rest
function pages.begin(next_page)
  local text = ""
  for _ = 1, FIRST_PAGES do
    local page = next_page()
    if not page then return text end
    text = text .. page
    if #text >= FIRST_BYTES then break end
  end
  return text, next_page
end

return pages
