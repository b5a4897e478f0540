--- The statements that give a connection a pool's settings, and that take all else off it.
local settings = {}

---Has the server drop a statement whose client has gone. It is new in PostgreSQL 14.
local NOTICE_LEAVING = [[
  SELECT set_config(name, '1s', false) FROM pg_settings
  WHERE name = 'client_connection_check_interval']]

---What DISCARD ALL does, which cannot itself be sent along with other statements.
local DISCARD = {
  "CLOSE ALL",
  "SET SESSION AUTHORIZATION DEFAULT",
  "RESET ALL",
  "DEALLOCATE ALL",
  "UNLISTEN *",
  "SELECT pg_catalog.pg_advisory_unlock_all()",
  "DISCARD TEMP",
  "DISCARD SEQUENCES",
}

---PgBouncer remembers these for each client, and would take their reset for the client's wish.
local FOLLOWED = { "client_encoding", "DateStyle", "TimeZone", "application_name" }

---SET takes these as lists of names, and would make one name of a whole string.
local LISTS = { search_path = true, temp_tablespaces = true }

local function literal(text) return "E'" .. text:gsub("['\\]", "%0%0") .. "'" end

local function names_in(list)
  local names, at = {}, list:find "[^%s,]"
  while at do
    local quoted = list:match('^%b""', at)
    while quoted and list:find('^%b""', at + #quoted) do
      quoted = quoted .. list:match('^%b""', at + #quoted)
    end
    local name = quoted or list:match("^[^%s,]+", at)
    names[#names + 1] = literal(quoted and name:sub(2, -2):gsub('""', '"') or name:lower())
    at = list:find("[^%s,]", at + #name)
  end
  return names[1] and table.concat(names, ", ") or "''"
end

local function set(scope, name, value)
  local text = tostring(math.type(value) and math.tointeger(value) or value)
  if (name .. text):find("\0", 1, true) then error("a setting cannot hold a NUL byte", 0) end
  text = LISTS[name:lower()] and names_in(text) or literal(text)
  return ('SET %s "%s" TO %s'):format(scope, name:gsub('"', '""'), text)
end

---@param wanted table<string, string|number|boolean>
---@return string[]
function settings.for_session(wanted)
  local statements = { NOTICE_LEAVING }
  for name, value in pairs(wanted) do
    statements[#statements + 1] = set("SESSION", name, value)
  end
  return statements
end

---These follow a BEGIN, when it is too late for a default such as `default_transaction_isolation`.
---@param wanted table<string, string|number|boolean>
---@return string[]
function settings.for_transaction(wanted)
  local statements = {}
  for name, value in pairs(wanted) do
    local current = name:lower():gsub("^default_transaction_", "transaction_")
    statements[#statements + 1] = set("LOCAL", current, value)
  end
  return statements
end

---@param pgconn tw.postgres.Pgconn # to a pooler, just after the login
---@return string[]
function settings.of_pooler(pgconn)
  local statements = {}
  for _, name in ipairs(FOLLOWED) do
    local value = pgconn:setting(name)
    statements[#statements + 1] = value and set("SESSION", name, value)
  end
  return statements
end

---@param restoring string[] # what makes the settings that are to stay
---@return string[]
function settings.reset(restoring)
  return table.move(restoring, 1, #restoring, #DISCARD + 1, { table.unpack(DISCARD) })
end

return settings
