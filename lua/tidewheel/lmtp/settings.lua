--- An LMTP server's options, and making them ready for its connections.
local options = require "tidewheel.options"
local recipients = require "tidewheel.lmtp.recipients"
local schema = require "tidewheel.schema"
local served = require "tidewheel.news.served"
local tw = require "tidewheel"

local settings = {}

local THIS_MACHINE = { "127.0.0.0/8", "::1", "unix:" }

settings.SCHEMA = {
  store = served.STORE,
  recipients = recipients.SCHEMA,
  filter = served.FILTER,
  server_name = schema.derive(served.SERVER_NAME, {
    "This server in its greeting",
    default = "localhost",
  }),
  allow = schema.derive(options.PROXIES, {
    "The addresses and networks that may deliver",
    shown = "loopback and Unix sockets",
  }),
  starttls = options.STARTTLS,
}

-- RFC 5321 section 4.5.3 has the least that each may be.
settings.LIMITS = {
  max_line = schema.size { "A command, with its CRLF; 500", default = "2KiB" },
  max_message = schema.size { "A message, with CRLF line ends; 552", default = "32MiB" },
  max_message_skip = schema.size { "How much more of a larger one is discarded", default = "64MiB" },
  max_recipients = schema.count { "Of one message; 452", default = 1000 },
  idle_timeout = schema.duration { "Between commands", default = "5m" },
  message_timeout = schema.duration { "For a client to send one message", default = "10m" },
}

---@class tw.lmtp.Settings
---@field ["lmtp.store"] tw.news.SqlStore
---@field ["lmtp.routes"] table<string, tw.lmtp.Route>
---@field ["lmtp.allows"] fun(peer: string): boolean

---@param class tw.Lmtp
---@param chosen table
function settings.apply(class, chosen)
  local store = served.open(chosen.store) --[[@as tw.news.SqlStore]]
  if not store.deliver then error("lmtp needs a store with a `deliver` method", 0) end
  class["lmtp.store"] = store
  class["lmtp.routes"] = recipients.routes(chosen.recipients)
  class["lmtp.allows"] = tw.networks(chosen.allow or THIS_MACHINE)
end

return settings
