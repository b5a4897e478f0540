---@meta tidewheel.core.counters

---@return { accepted: integer }
return function() end
