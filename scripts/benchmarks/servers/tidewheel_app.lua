--- The application of ../groups/app.lua. Bun's is in bun_app.js.
local http = require "tidewheel.http"
local postgres = require "tidewheel.postgres"

local HTML = { ["content-type"] = "text/html; charset=utf-8" }
local BY_KEY = "SELECT id, port, height, rising FROM tides WHERE id = $1"

local page = http.template(
  "<!doctype html><title>Notices</title><table><% for _, row in ipairs(rows) do %>"
    .. "<tr><td><%= row.id %><td><%= row.text %><% end %></table>"
)

local BOATS = {}
for n = 1, 200 do
  BOATS[n] = { id = n, text = ("Boat <%d>"):format(n), length = n * 37 % 211 }
end

local function by_text(a, b) return a.text < b.text end
local function by_length(a, b) return a.length < b.length end

return function(port)
  local db = assert(postgres.open(("postgresql://bench@127.0.0.1:%d/postgres"):format(port)))
  local routes = {}

  routes["/row"] = function() return http.json(assert(db:query(BY_KEY, 4201))[1]) end

  routes["/twenty"] = function()
    local rows = {}
    for n = 1, 20 do
      rows[n] = assert(db:query(BY_KEY, n * 400 + 1))[1]
    end
    return http.json(rows)
  end

  routes["/page"] = function()
    local rows = assert(db:query "SELECT id, text FROM notices")
    table.sort(rows, by_text)
    return 200, HTML, page { rows = rows }
  end

  routes["/compute"] = function()
    local long = {}
    for _, boat in ipairs(BOATS) do
      if boat.length > 50 then long[#long + 1] = boat end
    end
    table.sort(long, by_length)
    return 200, HTML, page { rows = table.move(long, 1, 30, 1, {}) }
  end

  return function(req) return routes[req.path]() end
end
