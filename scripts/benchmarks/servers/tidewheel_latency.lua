--- The same routes as in nginx_latency.conf.
local catalogue = dofile "catalogue.lua"
local http = require "tidewheel.http"

local app = http.router()

app:get("/pages/:number", function(req)
  local page = catalogue.page(tonumber(req.params.number), req.query.currency)
  return 200, { ["content-type"] = "text/html" }, page
end)

app:get("/manual", function() return 200, { ["content-type"] = "text/html" }, catalogue.MANUAL end)

app:get("/cycles", function() return 200, {}, tostring(catalogue.cycles) end)

return app
