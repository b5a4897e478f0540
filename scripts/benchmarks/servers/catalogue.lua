--- A shop's pages, for both Lua 5.4 and LuaJIT. It keeps a heap for the collector to mark, and each
--- page leaves the tables and strings that a template would. No two pages are alike, or LuaJIT
--- would find every string interned already, but they differ only in their digits.
local PRODUCTS, PAGE_LENGTH = 50000, 10

local catalogue = { cycles = 0, MANUAL = ("0123456789abcde\n"):rep(16384) }

local products = {}
for id = 1, PRODUCTS do
  products[id] = { id = id, name = ("Tide table %05d"):format(id), tags = { "sea", "map" } }
end

local visits = 0

function catalogue.page(number, currency)
  visits = visits + 1
  local rows, first = {}, (number + visits) * PAGE_LENGTH % PRODUCTS
  for i = 1, PAGE_LENGTH do
    local product = products[first + i]
    local view = {
      link = ("/products/%05d?visit=%09d"):format(product.id, visits),
      price = (1000 + product.id % 9000) .. " " .. currency,
      tags = table.concat(product.tags, ", "),
    }
    rows[i] = ('<li><a href="%s">%s</a>'):format(view.link, product.name)
      .. (" %s <i>%s</i></li>"):format(view.price, view.tags)
  end
  return "<ul>" .. table.concat(rows, "\n") .. "</ul>"
end

---Leaves an object whose finalizer counts a cycle and leaves the next. LuaJIT finalizes no tables.
local function count_cycles()
  catalogue.cycles = catalogue.cycles + 1
  local newproxy = rawget(_G, "newproxy")
  if not newproxy then return setmetatable({}, { __gc = count_cycles }) end
  getmetatable(newproxy(true)).__gc = count_cycles
end

count_cycles()

return catalogue
