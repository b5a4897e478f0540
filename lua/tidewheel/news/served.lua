--- The stores that this process serves, and who may read what in each. A view of a store, such as
--- the web archive, asks here, so that it hides whatever a news server on that store hides.
--- For views in other processes, each configuration leaves a guard in the store.
local kind_of = require "tidewheel.news.kind_of"
local log = require "tidewheel.log"
local news = require "tidewheel.news"
local schema = require "tidewheel.schema"
local supervisor = require "tidewheel.internal.system.supervisor"
local tw = require "tidewheel"
local wildmat = require "tidewheel.core.wildmat"

local RETRY_AFTER = 10000

---`rules` has a line for each news server that limits reading. A line is wildmats, each after "+"
---if anyone may read its groups and "-" if not. The first that matches decides.
---@class tw.news.Guard
---@field config string # the file of the configuration or script
---@field server? string # the name and address of one of its news servers
---@field rules string

local served = {}

-- The options that the protocols on a store have in common.
served.STORE = schema.either {
  "A [store](news-store.md): its file, its `postgresql://` URL, or one made in Lua",
  of = { schema.path(), schema.table() },
  required = true,
}
served.SERVER_NAME = schema.string {
  "This server in Path, Xref and new message-ids",
  shown = '`"localhost"`',
  check = function(name)
    return #name <= 200 and name:match "^%w[%w.:_-]*$" or nil, "must be a host name"
  end,
}
served.FILTER = schema.code {
  "A function that may change or refuse each article",
  check = function(value)
    return type(value) == "function" and value or nil, "must be, or return, a function"
  end,
}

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

local function own_config() return supervisor.config_path or arg and arg[0] or "" end

---A function's answer cannot be known in another process, so it counts as a refusal there.
---@param servers tw.nntp.Rights[]
local function as_rules(servers)
  local lines = {}
  for _, rights in ipairs(servers) do
    local words = {}
    for index, grant in ipairs(rights.grants.read) do
      words[index] = (grant.who == "anyone" and "+" or "-") .. (grant.groups or "*")
    end
    lines[#lines + 1] = rights.hides and table.concat(words, " ") or nil
  end
  return table.concat(lines, "\n")
end

local function rules_allow(rules, group)
  for line in rules:gmatch "[^\n]+" do
    for sign, groups in line:gmatch "([+-])(%S+)" do
      if wildmat.match(groups, group) then
        if sign == "-" then return false end
        break
      end
    end
  end
  return true
end

---@async
---@param store tw.news.SqlStore
---@param guard tw.news.Guard
local function save(store, guard)
  local saved = ""
  for _, other in ipairs(store:guards()) do
    if other.config == guard.config then
      saved = saved .. other.rules
    elseif other.server == guard.server then
      saved = saved .. "?"
    end
  end
  if saved ~= guard.rules then assert(store:save_guard(guard)) end
end

---For a server that has begun to listen: has an upgrade of its store go on in the background.
---@param store tw.news.SqlStore
function served.resume_upgrade(store)
  if not store.is_upgrading then return end
  local ok, is_upgrading = pcall(store.is_upgrading, store)
  if is_upgrading or not ok then store:complete_index() end
end

---Writes this configuration's guard to the store, and keeps trying until that is done. It is for a
---server that has begun to listen: `check`, and a reload that fails, must change nothing.
---@async
---@param store tw.news.SqlStore
---@param server string # its name and address
function served.publish(store, server)
  if not store.guards or supervisor.is_partial then return end
  local guard = { config = own_config(), server = server, rules = as_rules(guards[store.location]) }
  local ok, problem = pcall(save, store, guard)
  tw.pace() -- raises, if the failure was this fiber's own cancellation
  if not ok then
    log.warn("archives elsewhere cannot learn which groups are private: %s", problem)
  end
  while not ok and not store.is_read_only do
    tw.await_sleep(RETRY_AFTER)
    ok = pcall(save, store, guard)
  end
end

---Tells whether every news server on the store lets anyone read a group without a login.
---@async
---@param store tw.news.Store
---@return fun(group: string): boolean # good for one request
function served.public_groups(store)
  -- The news server that is missing from this worker may be one that hides a group.
  if supervisor.is_partial then error(UNDECIDED, 0) end
  local here, elsewhere = guards[store.location or store] or {}, {}
  ---@cast store tw.news.SqlStore
  for _, guard in ipairs(store.guards and store:guards() or {}) do
    if not (here[1] and guard.config == own_config()) then
      elsewhere[#elsewhere + 1] = guard.rules
    end
  end
  local rules = table.concat(elsewhere, "\n")
  return function(group)
    for _, rights in ipairs(here) do
      if not rights:allow("read", group) then return false end
    end
    return rules_allow(rules, group)
  end
end

---@async
---@param store tw.news.Store
---@param group string
---@return boolean
function served.is_public(store, group) return served.public_groups(store)(group) end

return served
