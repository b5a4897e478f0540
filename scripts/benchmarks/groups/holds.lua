--- The longest that one call on a large input keeps the other fibers from running.
local process = require "benchmarks.process"

local HOLDS = "scripts/benchmarks/system/holds.lua"
local PATIENCE = 60 -- seconds

local CALLS = {
  { "json_encode", "`json.encode`" },
  { "json_decode", "`json.decode`" },
  { "json_request", "`req:json()`" },
  { "json_response", "`response:json()`" },
  { "form", "`req:form()`, URL-encoded" },
  { "upload", "`req:form()`, with a file" },
  { "gzip", "A compressed reply" },
  { "template", "A template" },
  { "schema", "`schema.accept`" },
  { "websocket", "A compressed WebSocket message" },
  { "frame_encode", "`Frame:encode`" },
  { "frame_decode", "`Frame:decode`" },
  { "digest", "`crypto.digest`" },
  { "base64", "`crypto.from_base64`" },
  { "seal", "`crypto.seal`" },
  { "offload", "`tw.offload`, with rows there and back" },
  { "sqlite", "An SQLite query's rows" },
}

---@type bench.Measure
local MEASURE = {
  unit = "us",
  warm_up = function() end,
  sample = function(command)
    local child <close> = process.spawn(process.SERVER_CORE, { table.unpack(command) })
    return { cost = assert(tonumber(child:finish(PATIENCE))) }
  end,
}

---@type bench.Case[]
local cases = {}

for _, call in ipairs(CALLS) do
  for _, megabytes in ipairs { 1, 20 } do
    local command = { "build/tidewheel", "run", HOLDS, call[1], tostring(megabytes * 1000000) }
    setmetatable(command, { __close = function() end })
    table.insert(cases, {
      name = ("hold.%s_%d"):format(call[1], megabytes),
      title = ("%s, %d MB: the longest hold of the loop"):format(call[2], megabytes),
      contenders = { { name = "Tidewheel", start = function() return command end } },
      measure = MEASURE,
    })
  end
end

return cases
