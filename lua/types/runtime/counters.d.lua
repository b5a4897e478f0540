---@meta tidewheel.core.counters

---@return { accepted: integer, http_responses: table<integer, integer> }
return function() end
