--- Article stores. The interface that the NNTP server needs from one is in store.lua.
local Store = require "tidewheel.news.store"
local kind_of = require "tidewheel.news.kind_of"
local schema = require "tidewheel.schema"
local supervisor = require "tidewheel.internal.system.supervisor"

---@class tw.news.Options
---@field server_name? string # for Xref and Path; "localhost" unless given
---@field create? boolean # make the store if there is none
---@field lock_timeout? number|string # how long a write waits for other writers; 10 s unless given
---@field connections? integer # the most that are made to PostgreSQL; 4 unless given

local OPTIONS = schema.record {
  fields = {
    server_name = schema.string(),
    create = schema.boolean(),
    lock_timeout = schema.duration {
      usual = "10s",
      check = function(ms) return math.ceil(math.min(ms or math.huge, 1 << 30)) end,
    },
    connections = schema.integer { min = 1 },
  },
}

local news = {}

---A mistyped URL must not be taken for a file, since messages about files quote their names.
---@param name string
---@return boolean
function news.is_url(name)
  return (name:find "://" or name:find ":[^/]*@" or name:find "password%s*=") ~= nil
end

---Opens a store. Each process opens its own: a store does not survive a fork.
---@param name string # an SQLite file, or a postgresql:// URL
---@param options? tw.news.Options
---@return tw.news.SqlStore? store, string? message, string? code
function news.open(name, options)
  options = schema.check(OPTIONS, options or {})
  if options.server_name and not options.server_name:find "^%w[%w.:_-]*$" then
    error(("server_name %q is not a host name"):format(options.server_name), 0)
  end
  local is_url = news.is_url(name)
  -- A build may lack either engine.
  local engine = require("tidewheel.news.sql." .. (is_url and "postgres" or "sqlite"))
  local keeps_format = supervisor.is_checking and (is_url or kind_of(name))
  return (keeps_format and engine.open_as_is or engine.open)(name, options)
end

---Makes a store of a table that has `group`, `groups`, `find` and `text`.
---@param methods table
---@return tw.news.Store
function news.store(methods)
  for _, name in ipairs { "group", "groups", "find", "text" } do
    if not methods[name] then error(("a store needs a `%s` method"):format(name), 2) end
  end
  return setmetatable(methods, Store)
end

return news
