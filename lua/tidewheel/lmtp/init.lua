--- The LMTP server (RFC 2033), through which a mail server delivers to a news store.
--- Each step answers one command; see commands.lua.
local commands = require "tidewheel.lmtp.commands"
local log = require "tidewheel.log"
local settings = require "tidewheel.lmtp.settings"
local tw = require "tidewheel"

---The keys are not names, since the filter holds the connection too, and every name on it is its.
---@class tw.Lmtp: tw.Protocol, tw.lmtp.Settings
---@field ["lmtp.greeted"]? true # after LHLO
---@field ["lmtp.mail"]? tw.lmtp.Mail # from MAIL until the end of DATA
local Lmtp = tw.protocol "lmtp"

Lmtp.patient, Lmtp["tw.sealed"] = true, true
Lmtp.schema = settings.SCHEMA
Lmtp.limits = settings.LIMITS
Lmtp.configure = settings.apply

---@async
function Lmtp:init()
  if self["lmtp.allows"](self:peer()) then
    return self:write("220 ", self["tw.options"].server_name, " LMTP Tidewheel ready\r\n")
  end
  log.sparingly("warn", "lmtp.allow", "%s: refused, since `allow` lacks it", tostring(self))
  self:write "421 4.7.1 This address may not deliver here\r\n"
  self:close()
end

---@async
---@param reason "reload"|"stop"
function Lmtp:goodbye(reason)
  self:write("421 4.3.2 ", reason == "reload" and "Restarting" or "Shutting down", "\r\n")
end

---@async
function Lmtp:event_step()
  local line, _, failure = self:read_line(self["tw.limits"].max_line - #"\r\n")
  if failure == "too_long" then return self:write "500 5.5.2 The line is too long\r\n" end
  if not line then return self:close() end

  local verb, argument = line:match "^(%S*) *(.*)"
  local command = commands[verb:upper()]
  if not command then return self:write "500 5.5.1 Unknown command\r\n" end
  local answer = command(self, argument)
  if answer then self:write(answer, "\r\n") end
end

return Lmtp
