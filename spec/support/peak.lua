--- Watches this process's buffers at every turn of the loop, for a spec that bounds them.
local tw = require "tidewheel"

---Returns a function that stops watching, and gives the most bytes held in memory and the spool.
return function(t)
  local most = 0
  local watcher = tw.fiber(function()
    repeat
      local stats = tw.stats()
      most = math.max(most, stats.buffer_bytes + stats.spool_bytes)
    until tw.yield()
  end)
  t:defer(function() watcher:cancel() end)
  return function()
    watcher:cancel()
    return most
  end
end
