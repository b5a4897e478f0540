--- Who may do what in which group. It knows nothing of NNTP, so that any view of a store can ask.
local schema = require "tidewheel.schema"
local wildmat = require "tidewheel.core.wildmat"

---@alias tw.nntp.Action "read"|"post"|"approve"

---"local" is the users, and anonymous clients on this machine. A list holds user names.
---A function is given the user, if any, and the group.
---@alias tw.nntp.Who "anyone"|"local"|"users"|"nobody"|string[]|function

---@class tw.nntp.Rule
---@field groups string # a wildmat
---@field read? tw.nntp.Who
---@field post? tw.nntp.Who
---@field approve? tw.nntp.Who # may post to a moderated group, with an Approved field

---@class tw.nntp.Rights
---@field hides boolean # whether any rule limits reading
---@field grants table<tw.nntp.Action, { groups: string?, who: any }[]>
local Rights = {}
Rights.__index = Rights

local function check_wildmat(text)
  local is_valid = wildmat.is_valid(text) and not text:find "%s"
  return is_valid and text or nil, 'must be a wildmat without spaces, such as "lists.*,!lists.old"'
end

Rights.WILDMAT = schema.string { check = check_wildmat, required = true }

local WHO = schema.either {
  of = {
    schema.choice { of = { "anyone", "local", "users", "nobody", false } },
    schema.list { of = schema.string() },
    schema.kind(
      "function",
      "a function",
      function(fn) return type(fn) == "function" and fn or nil end
    )(),
  },
}

Rights.SCHEMA = schema.list {
  of = schema.record { fields = { groups = Rights.WILDMAT, read = WHO, post = WHO, approve = WHO } },
}

local function set_of(names)
  local set = {}
  for _, name in ipairs(names) do
    set[name] = true
  end
  return set
end

---For each action, the last rule that names it and matches the group decides. Raises on a mistake.
---@param rules? tw.nntp.Rule[]
---@param has_users? boolean # then posting takes a login, since loopback may be a proxy's address
---@return tw.nntp.Rights
function Rights.new(rules, has_users)
  local defaults = { read = "anyone", post = has_users and "users" or "local", approve = "nobody" }
  local grants = {}
  rules = schema.check(Rights.SCHEMA, rules or {}, "rights")
  for action, default in pairs(defaults) do
    grants[action] = { { who = default } }
    for _, rule in ipairs(rules) do
      local who = rule[action]
      if type(who) == "table" then who = set_of(who) end
      if who ~= nil then table.insert(grants[action], 1, { groups = rule.groups, who = who }) end
    end
  end
  return setmetatable({ grants = grants, hides = #grants.read > 1 }, Rights)
end

local function includes(who, group, user, is_local)
  if type(who) == "function" then return who(user, group) and true or false end
  if type(who) == "table" then return who[user] or false end
  if who == "local" then return user ~= nil or is_local == true end
  return who == "anyone" or (who == "users" and user ~= nil)
end

---Nobody may do anything in a group that they may not read.
---@param action tw.nntp.Action
---@param group string # need not exist
---@param user? string # nil for an anonymous client
---@param is_local? boolean # both ends of the connection are on loopback
---@return boolean
function Rights:allow(action, group, user, is_local)
  if action ~= "read" and not self:allow("read", group, user, is_local) then return false end
  for _, grant in ipairs(self.grants[action]) do
    if not grant.groups or wildmat.match(grant.groups, group) then
      return includes(grant.who, group, user, is_local)
    end
  end
  return false
end

---Whether there could be a group for which `allow` is true.
---@param action tw.nntp.Action
---@param user? string
---@param is_local? boolean
---@return boolean
function Rights:allow_somewhere(action, user, is_local)
  for _, grant in ipairs(self.grants[action]) do
    if type(grant.who) == "function" or includes(grant.who, nil, user, is_local) then
      return true
    end
    if grant.groups == "*" then break end
  end
  return false
end

return Rights
