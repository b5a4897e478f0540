--- Checking passwords against crypt(3) hashes, off the loop.
local mail = require "tidewheel.core.mail"
local system = require "tidewheel.core.system"
local tw = require "tidewheel"

local passwords = {}

local LONGEST_HASH = 30000

---One hash at a time, so that a flood of guesses takes neither every thread nor much memory.
local turn = tw.mutex()

---@async
---@param password string
---@param hash string
---@return boolean
function passwords.matches(password, hash)
  local _turn <close> = turn:guard()
  -- The thread cannot be cancelled, so a client that leaves must not give up its turn early.
  local matches, problem =
    tw.shield(LONGEST_HASH, tw.offload, "tidewheel.core.crypt", "matches", password, hash)
  if matches == nil then error(problem, 0) end
  return matches
end

---@return table<string, string> by_user
---@return string[] hashes
local function read(path)
  local crypt = require "tidewheel.core.crypt" -- here, since a build may lack libcrypt
  local file <close>, problem = io.open(path, "rb")
  local text = file and file:read "a"
  if not text then error("cannot read passwords from " .. (problem or path), 0) end

  local by_user, hashes, number = {}, {}, 0
  for line in text:gsub("^\xEF\xBB\xBF", ""):gsub("\r\n?", "\n"):gmatch "[^\n]*" do
    number = number + 1
    local user, hash = line:match "^%s*([^%s:#][^%s:]*):%s*([^%s:]*)"
    local is_locked = user and hash:find "^[!*]"
    if user and hash:find "^%$" and crypt.knows_method(hash) then
      if by_user[user] then error(("%s:%d: %s is listed twice"):format(path, number, user), 0) end
      by_user[user], hashes[#hashes + 1] = hash, hash
    elseif not is_locked and line:find "^%s*[^%s#]" then
      local remedy = "mkpasswd, `openssl passwd -6` or `htpasswd -B`"
      error(("%s:%d: expected name:hash, with a hash from %s"):format(path, number, remedy), 0)
    end
  end
  return by_user, hashes
end

local function version_of(path)
  local file = system.stat(path)
  return file and ("%d %d %d"):format(file.inode, file.size, file.mtime_ns)
end

---Makes a check against a file of `name:hash` lines, which is read again whenever it has changed.
---Both raise if the file cannot be used.
---@param path string
---@return async fun(user: string, password: string): boolean
function passwords.file(path)
  local version, by_user, hashes = version_of(path), read(path)

  ---@async
  return function(user, password)
    local latest = version_of(path)
    if latest ~= version then
      version, by_user, hashes = latest, read(path)
    end
    if not hashes[1] then return false end
    -- An unknown name costs what some known one does, and always the same one.
    local decoy = tonumber(mail.digest(hashes[1] .. user):sub(1, 8), 16) % #hashes + 1
    local hash = by_user[user]
    return passwords.matches(password, hash or hashes[decoy]) and hash ~= nil
  end
end

return passwords
