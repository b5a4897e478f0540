--- The keys of TLS session tickets. The master makes them, so that a ticket from one worker is good
--- with any other, across reloads too. Forgetting old ones keeps past sessions secret.
local keys = require "tidewheel.core.tickets"

local tickets = {
  ROTATION = 3600 * 1000,
  ---The one that seals new tickets, then those that still open old ones.
  ---@type string[]
  keys = {},
}

function tickets.rotate()
  table.insert(tickets.keys, 1, keys.generate())
  tickets.keys[keys.MAX + 1] = nil
end

return tickets
