--- The metrics during an upgrade. A scrape may reach a worker of either master, so each master adds
--- the other's figures to its own, and the one that stays keeps the counts of the one that goes.
local totals = require "tidewheel.internal.daemon.master.totals"
local tw = require "tidewheel"

local PATIENCE = 2000 -- the other waits half of this for a worker that is stuck

local other_master = {}

---@type tw.Rpc?
local current

---Adds to `commands` what the other master calls.
---@param commands table<string, function>
---@param collect_tallies async fun() # from our own workers
---@return table<string, function> commands
function other_master.answer(commands, collect_tallies)
  ---@async
  function commands.totals(rpc)
    collect_tallies()
    return totals.sum(rpc)
  end

  function commands.tally(rpc, tally)
    if not rpc:is_closed() then totals.note(rpc, tally) end
  end

  return commands
end

---@param rpc tw.Rpc
function other_master.follow(rpc)
  current = rpc
  ---@async
  tw.fiber(function()
    rpc.ended:await()
    totals.settle(rpc)
  end)
end

---If the other does not answer, its last figures stand.
---@async
function other_master.collect_tally()
  local rpc = current
  if not rpc then return end
  local answered, tally = rpc:try(PATIENCE, "totals")
  if answered and not rpc:is_closed() then totals.note(rpc, tally) end
end

---For a master whose workers have all ended.
---@async
function other_master.leave_tally()
  if current and not current:is_closed() then
    current:try(PATIENCE, "tally", totals.sum(current))
  end
end

return other_master
