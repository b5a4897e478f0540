--- The NNTP server (RFC 3977): one command to each step.
--- A command takes the connection and its arguments, and returns its answer; see commands.lua.
local command_log = require "tidewheel.nntp.access_log"
local commands = require "tidewheel.nntp.commands"
local metrics = require "tidewheel.nntp.metrics"
local reply = require "tidewheel.nntp.reply"
local session = require "tidewheel.nntp.session"
local settings = require "tidewheel.nntp.settings"
local tw = require "tidewheel"

commands.add(session.commands)
commands.add(require "tidewheel.nntp.login")
commands.add(require "tidewheel.nntp.groups")
commands.add(require "tidewheel.nntp.articles")
commands.add(require "tidewheel.nntp.overview")
commands.add(require "tidewheel.nntp.post")
commands.add(require "tidewheel.nntp.transit")

---All that an idle client costs is those of these fields that it has set. Their keys are not names,
---since hooks and subclasses hold the connection too, and every name on it is theirs.
---@class tw.Nntp: tw.Protocol, tw.nntp.Settings
---@field ["tw.group"]? string # the selected group
---@field ["tw.current"]? integer # the current article's number
---@field ["tw.user"]? string # once logged in
---@field user? any # a copy of that, for hooks
---@field ["tw.claimed_user"]? string # between AUTHINFO USER and PASS
---@field ["tw.login_failures"]? integer
---@field ["tw.unanswered"]? table[] # commands that the access log awaits the answers to
---@field ["tw.in_block"]? table|false # and the one whose block is being sent
---@field ["tw.compressed"]? true
---@field ["tw.backlog"]? tw.nntp.Backlog # while streamed articles await their answers
local Nntp = tw.protocol "nntp"

Nntp.patient, Nntp["tw.sealed"] = true, true
Nntp.schema = settings.SCHEMA
Nntp.limits = settings.LIMITS

function Nntp:configure(options)
  if self.access_log then command_log.is_wanted = true end
  settings.apply(self, options)
end

---@async
function Nntp:init() reply.send(self, session.greeting(self)) end

---@async
---@param reason "reload"|"stop"
function Nntp:goodbye(reason)
  if self["tw.backlog"] then self["tw.backlog"]:await() end
  reply.send(self, reason == "reload" and "400 Restarting; connect again" or "400 Shutting down")
end

---@async
function Nntp:event_step()
  local limits = self["tw.limits"]
  local max_line = limits.max_line - #"\r\n"
  -- A line that is too long is still read whole, since it may be one that an article follows.
  local line, _, failure = self:read_line(max_line + commands.LONGEST_ALLOWANCE + limits.max_skip)
  if self["tw.backlog"] and not commands.streams(line) then self["tw.backlog"]:await() end
  if command_log.is_wanted and (line or failure == "too_long") then
    command_log.heard(self, line)
  end
  if failure == "too_long" then reply.send(self, commands.TOO_LONG) end
  if not line then return self:close() end

  local started, command, at = tw.now(), commands.find(line)
  local ok, status, text, rest = xpcall(commands.run, tw.trace, self, line, max_line, command, at)
  if not ok then
    reply.report_fault(self, status, commands.redact(line))
    status = tw.is_outage(status) and "403 Unavailable; try again later" or "403 Internal fault"
  end
  if status then reply.send(self, status, text, rest) end
  metrics.finished(command.name or "unknown", started)
end

return Nntp
