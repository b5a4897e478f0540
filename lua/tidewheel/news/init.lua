--- Article stores. The interface that the NNTP server needs from one is in store.lua.
local Store = require "tidewheel.news.store"

---@class tw.news.Options
---@field server_name? string # for Xref and Path; "localhost" unless given
---@field create? boolean # make the store if there is none
---@field lock_timeout? integer # how long a write waits for other writers; 10 s unless given

local news = {}

---Opens the SQLite store in a file. Each process opens its own: a store does not survive a fork.
---@param path string
---@param options? tw.news.Options
---@return tw.news.SqlStore? store, string? message, string? code
function news.open(path, options)
  local sqlite = require "tidewheel.news.sqlite" -- here, since a build may lack SQLite
  return sqlite.open(path, options or {})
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
