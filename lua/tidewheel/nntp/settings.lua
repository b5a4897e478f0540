--- A listener's options, checked and made ready for its connections.
local Rights = require "tidewheel.nntp.rights"
local disk = require "tidewheel.core.disk"
local news = require "tidewheel.news"
local passwords = require "tidewheel.passwords"
local peers = require "tidewheel.nntp.peers"
local units = require "tidewheel.units"

local settings = {}

---@class tw.nntp.Settings
---@field store tw.news.Store
---@field server_name string
---@field rights tw.nntp.Rights
---@field check_password? async fun(user: string, password: string, conn: tw.Nntp): boolean
---@field find_peer? fun(conn: tw.Nntp): tw.nntp.Peer?
---@field max_age? number # in milliseconds

---Listeners on one file share its cache, its commits and its list of articles under way.
local open_stores = setmetatable({}, { __mode = "v" })

local function open_store(store, server_name)
  if type(store) == "table" then
    if not store.overview then error("store must be a file name, or come from news.store", 0) end
    return store
  end
  local key = select(2, disk.kind(store)) .. " " .. (server_name or "")
  local opened, problem = open_stores[key], nil
  if not opened then
    opened, problem = news.open(store, { server_name = server_name })
  end
  open_stores[key] = opened or error(problem, 0)
  return opened
end

---@param class tw.Nntp
---@param options table
function settings.apply(class, options)
  if not options.store then error("store is missing", 0) end
  class.rights = Rights.new(options.rights)
  class.find_peer = options.peers and peers.finder(options.peers)
  class.max_age = options.max_age and units.duration(options.max_age) or nil
  class.check_password = type(options.users) == "string" and passwords.file(options.users)
    or options.users
  if options.users and not (options.tls or options.starttls or options.cleartext_login) then
    error("users cannot log in without tls or starttls (or else cleartext_login = true)", 0)
  end

  class.store = open_store(options.store, options.server_name)
  class.store.server_name = options.server_name or class.store.server_name
  class.server_name = class.store.server_name
  if (options.posting or options.peers) and not class.store.add then
    error("posting and peers need a store with an `add` method", 0)
  end
end

return settings
