--- The NNTP server (RFC 3977): one command to each step.
--- A command takes the connection and its arguments, and returns its answer; see commands.lua.
local access_log = require "tidewheel.access_log"
local command_log = require "tidewheel.nntp.access_log"
local commands = require "tidewheel.nntp.commands"
local errors = require "tidewheel.errors"
local is_one_line = require("tidewheel.core.mail").is_one_line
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

---All that an idle client costs is those of these fields that it has set.
---@class tw.Nntp: tw.Protocol, tw.nntp.Settings
---@field group? string # the selected group
---@field current? integer # the current article's number
---@field user? string # once logged in
---@field claimed_user? string # between AUTHINFO USER and PASS
---@field login_failures? integer
---@field unanswered? table[] # commands that the access log awaits the answers to
---@field in_block? table|false # and the one whose block is being sent
---@field compressed? true
---@field backlog? tw.nntp.Backlog # while streamed articles await their answers
local Nntp = tw.protocol "nntp"

Nntp.patient = true
Nntp.schema = settings.SCHEMA
Nntp.limits = settings.LIMITS
Nntp.configure = settings.apply

---@async
function Nntp:init() self:answer(session.greeting(self)) end

---@async
---@param reason "reload"|"stop"
function Nntp:goodbye(reason)
  if self.backlog then self.backlog:await() end
  self:answer(reason == "reload" and "400 Restarting; connect again" or "400 Shutting down")
end

---Sends a status line and, if there is `text`, a block. `rest` is more of the block: a string, or
---a function for `write_steps`.
---@async
---@param status string
---@param text? string # dot-stuffed, in CRLF lines
---@param rest? string|async fun(): string?
function Nntp:answer(status, text, rest)
  if not is_one_line(status) then error("a status line holds CR, LF or NUL", 2) end
  if access_log.any then rest = command_log.answered(self, status, text, rest) end
  if not text then
    self:write(status, "\r\n")
  elseif type(rest) ~= "function" then
    self:write(status, "\r\n", text, rest or "", ".\r\n")
  else
    self:write(status, "\r\n", text)
    self:write_steps(rest)
    self:write ".\r\n"
  end
end

---Logs an error that `errors.trace` has caught.
---@async
---@param err any
---@param during string
function Nntp:report_fault(err, during)
  local traceback = errors.traceback(err)
  tw.pace() -- raises instead, if the error was this fiber's own cancellation
  errors.report(err, traceback, self, during)
end

---@async
function Nntp:event_step()
  local max_line = self.limits.max_line - #"\r\n"
  -- A line that is too long is still read whole, since it may be one that an article follows.
  local line, _, failure =
    self:read_line(max_line + commands.LONGEST_ALLOWANCE + self.limits.max_skip)
  if self.backlog and not commands.streams(line) then self.backlog:await() end
  if access_log.any and (line or failure == "too_long") then command_log.heard(self, line) end
  if failure == "too_long" then self:answer(commands.TOO_LONG) end
  if not line then return self:close() end

  local ok, status, text, rest = xpcall(commands.run, errors.trace, self, line, max_line)
  if not ok then
    self:report_fault(status, commands.redact(line))
    status = errors.is_outage(status) and "403 Unavailable; try again later" or "403 Internal fault"
  end
  if status then self:answer(status, text, rest) end
end

return Nntp
