--- The stores that this process serves, and who may read what in each. A view of a store, such as
--- the web archive, asks here, so that it hides whatever a news server on that store hides.
local kind_of = require "tidewheel.news.kind_of"
local news = require "tidewheel.news"

local served = {}

---Listeners on one file share its cache, its commits and its list of articles under way.
local open_stores = setmetatable({}, { __mode = "v" })

---Raises on failure.
---@param store any # its file, or the store itself
---@param server_name? string
---@return tw.news.Store
function served.open(store, server_name)
  if type(store) == "table" then
    if not store.overview then error("store must be a file name, or come from news.store", 0) end
    return store
  end
  local identity = news.is_url(store) and store or select(2, kind_of(store))
  local key = identity .. " " .. (server_name or "")
  local opened, problem = open_stores[key], nil
  if not opened then
    opened, problem = news.open(store, { server_name = server_name })
  end
  if not opened then error(problem, 0) end
  open_stores[key] = opened
  return opened
end

---By a store's location, or the store itself if it has none. Closing a listener reveals nothing.
---@type table<any, tw.nntp.Rights[]>
local guards = setmetatable({}, { __mode = "k" })

---@param store tw.news.Store
---@param rights tw.nntp.Rights
function served.guard(store, rights)
  local key = store.location or store
  guards[key] = guards[key] or {}
  table.insert(guards[key], rights)
end

local UNDECIDED = setmetatable({ outage = true }, {
  __tostring = function()
    return "cannot tell which groups are public until every server has loaded"
  end,
})

---Whether every news server on the store lets anyone read the group without a login.
---@param store tw.news.Store
---@param group string
---@return boolean
function served.is_public(store, group)
  -- The news server that is missing from this worker may be one that hides the group.
  if require("tidewheel.supervisor").is_partial then error(UNDECIDED, 0) end
  for _, rights in ipairs(guards[store.location or store] or {}) do
    if not rights:allow("read", group) then return false end
  end
  return true
end

return served
