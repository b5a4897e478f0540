--- AUTHINFO (RFC 4643), with USER and PASS or SASL PLAIN (RFC 4616).
local access = require "tidewheel.nntp.access"
local crypto = require "tidewheel.crypto"
local log = require "tidewheel.log"
local reply = require "tidewheel.nntp.reply"

local MAX_RESPONSE = 1024 -- three parts of 255 bytes, in base64

---@type table<string, tw.nntp.Command>
local commands = {}

---@param conn tw.Nntp
---@return string? status # why no login can start now
local function obstacle(conn)
  if not access.could_log_in(conn) then return "502 No login is possible now" end
  if not (conn:is_secure() or conn["tw.options"].cleartext_login) then
    return "483 Use STARTTLS first"
  end
end

---@async
---@param conn tw.Nntp
local function refuse(conn)
  log.info("%s: login failed", tostring(conn))
  conn["tw.login_failures"] = (conn["tw.login_failures"] or 0) + 1
  reply.send(conn, "481 Login failed")
  if conn["tw.login_failures"] == conn["tw.limits"].max_login_failures then conn:close() end
end

---@async
---@param conn tw.Nntp
local function log_in(conn, user, password)
  if user:find "%c" or not conn["tw.check_password"](user, password, conn) then
    return refuse(conn)
  end
  conn["tw.user"], conn["tw.claimed_user"], conn["tw.login_failures"] = user, nil, nil
  if conn.user == nil then conn.user = user end -- a copy for hooks, unless they use the name
  if conn["tw.group"] and not access.allows(conn, "read", conn["tw.group"]) then
    conn["tw.group"], conn["tw.current"] = nil, nil
  end
  return "281 Logged in"
end

commands["AUTHINFO USER name"] = function(conn, name)
  local refusal = obstacle(conn)
  if refusal then return refusal end
  conn["tw.claimed_user"] = name
  return "381 Send the password"
end

commands["AUTHINFO PASS password..."] = function(conn, password)
  local refusal, user = obstacle(conn), conn["tw.claimed_user"]
  if refusal or not user then return refusal or "482 Send AUTHINFO USER first" end
  conn["tw.claimed_user"] = nil
  return log_in(conn, user, password)
end

commands["AUTHINFO SASL mechanism [response]"] = function(conn, mechanism, first_response)
  local refusal = obstacle(conn)
  if refusal then return refusal end
  if mechanism:upper() ~= "PLAIN" then return "503 The only mechanism is PLAIN" end

  local response, _, failure = first_response, nil, nil ---@type string?, string?, string?
  if not response then
    reply.send(conn, "383 =")
    response, _, failure = conn:read_line(MAX_RESPONSE)
  end
  if not response then return failure == "too_long" and "482 The response is too long" or nil end
  if response == "*" then return "481 Login abandoned" end
  local message = response == "=" and "" or crypto.from_base64(response)
  if not message then return "504 That is not base64" end

  local acting_as, user, password = message:match "^([^\0]*)\0([^\0]+)\0([^\0]+)$"
  if not user or (acting_as ~= "" and acting_as ~= user) then return refuse(conn) end
  return log_in(conn, user, password)
end

return commands
