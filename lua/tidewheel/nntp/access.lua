--- What a connection may do as it stands.
local screen = require "tidewheel.news.screen"
local tw = require "tidewheel"

local access = {}

access.is_loopback = tw.networks { "127.0.0.0/8", "::1" }

---The peer counts too, since a listener on loopback may stand behind a proxy that names the client.
---@param conn tw.Nntp
---@return boolean
local function is_local(conn)
  local bound = conn["tw.origin"].listen_address
  return access.is_loopback(bound or "") and access.is_loopback(conn:peer())
end

---@param conn tw.Nntp
---@param action tw.nntp.Action
---@param group string
---@return boolean
function access.allows(conn, action, group)
  local rights, user = conn["tw.rights"], conn["tw.user"]
  return rights:allow(action, group, user)
    or is_local(conn) and rights:allow(action, group, user, true)
end

---The store to read articles and their fields from.
---@param conn tw.Nntp
---@return tw.news.Store
function access.store(conn)
  if not conn["tw.rights"].hides then return conn["tw.store"] end
  return screen(conn["tw.store"], function(group) return access.allows(conn, "read", group) end)
end

---@param conn tw.Nntp
---@return boolean
function access.may_post(conn)
  return conn["tw.options"].posting
    and conn["tw.rights"]:allow_somewhere("post", conn["tw.user"], is_local(conn))
end

---@param conn tw.Nntp
---@return boolean
function access.could_log_in(conn)
  return conn["tw.check_password"] ~= nil and not conn["tw.user"] and not conn["tw.compressed"]
end

---The answer for what is not allowed, unless logging in might change that.
---@param conn tw.Nntp
---@param status string
---@return string
function access.refusal(conn, status)
  return access.could_log_in(conn) and "480 Log in first" or status
end

return access
