--- The `user` and `group` settings.
local daemon = require "tidewheel.core.daemon"
local log = require "tidewheel.log"

local privileges = {}

local OUR_FILE = debug.getinfo(1, "S").source:sub(2)

---Raises if either does not exist.
---@param settings { user: string?, group: string? }
---@return integer? uid
---@return integer? gid
function privileges.look_up(settings)
  local uid, gid
  if settings.user then
    uid, gid = daemon.user(settings.user)
    if not uid then error(("user: there is no user named %s"):format(settings.user), 0) end
  end
  if settings.group then
    gid = daemon.group(settings.group)
    if not gid then error(("group: there is no group named %s"):format(settings.group), 0) end
  end
  return uid, gid
end

---Becomes the user and the group for good, or raises.
---@param settings { user: string?, group: string? }
---@param privileged_files string[] # what was loaded before this
function privileges.drop(settings, privileged_files)
  local uid, gid = privileges.look_up(settings)
  if not gid then return end
  local before = daemon.uid()
  local changed, problem = daemon.become(gid, uid, settings.user)
  if not changed then error(problem .. " (that takes starting as root)", 0) end
  if daemon.uid() == before then return end
  local readable <close>, refusal = io.open(OUR_FILE)
  if not readable then
    error(("%s must be able to read Tidewheel's modules: %s"):format(settings.user, refusal), 0)
  end
  for _, path in ipairs(privileged_files) do
    if daemon.can_write(path) then
      log.warn(
        "%s runs as root at each start and reload, yet %s can change it",
        path,
        settings.user
      )
    end
  end
end

return privileges
