--- Who may do what in which group. It knows nothing of NNTP, so that any view of a store can ask.
local wildmat = require "tidewheel.core.wildmat"

---@alias tw.nntp.Action "read"|"post"|"approve"

---"local" is the users, and anonymous clients on this machine. A list holds user names.
---@alias tw.nntp.Who "anyone"|"local"|"users"|"nobody"|string[]|fun(user: string?, group: string): any

---@class tw.nntp.Rule
---@field groups string # a wildmat
---@field read? tw.nntp.Who
---@field post? tw.nntp.Who
---@field approve? tw.nntp.Who # may post to a moderated group, with an Approved field

---@class tw.nntp.Rights
---@field private grants table<tw.nntp.Action, { groups: string?, who: any }[]>
local Rights = {}
Rights.__index = Rights

local DEFAULTS = { read = "anyone", post = "local", approve = "nobody" }
local WORDS = { anyone = true, ["local"] = true, users = true, nobody = true }

---A list becomes a set.
local function check_who(who, where)
  if WORDS[who] or type(who) == "function" then return who end
  local names = {}
  for index, name in pairs(type(who) == "table" and who or { false }) do
    if not math.type(index) or type(name) ~= "string" then
      error(
        where .. ' must be "anyone", "local", "users", "nobody", a list of names or a function',
        0
      )
    end
    names[name] = true
  end
  return names
end

local function add_rule(grants, rule, where)
  if
    type(rule) ~= "table"
    or type(rule.groups) ~= "string"
    or not wildmat.is_valid(rule.groups)
  then
    error(where .. ' needs groups, a wildmat such as "lists.*"', 0)
  elseif rule.groups:find "%s" then
    error(where .. ".groups must separate its patterns with commas alone", 0)
  end
  for action, who in pairs(rule) do
    if grants[action] then
      local grant = { groups = rule.groups, who = check_who(who, where .. "." .. action) }
      table.insert(grants[action], 1, grant)
    elseif action ~= "groups" then
      error(("%s.%s is not one of groups, read, post and approve"):format(where, action), 0)
    end
  end
end

---For each action, the last rule that names it and matches the group decides. Raises on a mistake.
---@param rules? tw.nntp.Rule[]
---@return tw.nntp.Rights
function Rights.new(rules)
  local grants = {}
  for action, who in pairs(DEFAULTS) do
    grants[action] = { { who = who } }
  end
  local count = 0
  for _ in pairs(rules or {}) do
    count = count + 1
    if not rules or rules[count] == nil then error("rights must be a list of rules", 0) end
    add_rule(grants, rules[count], ("rights[%d]"):format(count))
  end
  return setmetatable({ grants = grants }, Rights)
end

local function includes(who, group, user, is_local)
  if type(who) == "function" then return who(user, group) and true or false end
  if type(who) == "table" then return who[user] or false end
  if who == "local" and is_local then return true end
  return who == "anyone" or (who ~= "nobody" and user ~= nil)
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
