--- Making and checking password hashes, off the loop.
local crypto = require "tidewheel.crypto"
local password_hashes = require "tidewheel.internal.system.password_hashes"
local system = require "tidewheel.core.system"
local tw = require "tidewheel"

local passwords = {}

local LONGEST_HASH = 30000 -- milliseconds
local LONGEST_PASSWORD = 511 -- crypt(3) takes no more

---One hash at a time, so that a flood of guesses takes neither every thread nor much memory.
local turn = tw.mutex()

---@async
local function compute(name, ...)
  local _turn <close> = turn:guard()
  -- The thread cannot be cancelled, so a client that leaves must not give up its turn early.
  local result, problem =
    tw.shield(LONGEST_HASH, tw.offload, "tidewheel.internal.system.password_hashes", name, ...)
  if result == nil then error(problem, 0) end
  return result
end

local function is_usable(password)
  if type(password) ~= "string" then
    error("the password must be a string, not " .. type(password), 3)
  end
  return #password <= LONGEST_PASSWORD and not password:find("\0", 1, true)
end

---Makes a salted hash to store, by the method that the system prefers.
---@async
---@param password string
---@return string? hash, string? message, "invalid"? code
function passwords.hash(password)
  if is_usable(password) then return compute("make", password) end
  return nil, "a password may have at most 511 bytes, and no NUL", "invalid"
end

---@async
---@param password string
---@param hash string? # nil for an unknown user, who is refused in the time that a check takes
---@return boolean
function passwords.matches(password, hash)
  if not is_usable(password) then return false end
  if hash then return compute("matches", password, hash) end
  compute("make", password)
  return false
end

---@return table<string, string> by_user
---@return string[] hashes
local function read(path)
  local file <close>, problem = io.open(path, "rb")
  local text = file and file:read "a"
  if not text then error("cannot read passwords from " .. (problem or path), 0) end

  local by_user, hashes, number = {}, {}, 0
  for line in text:gsub("^\xEF\xBB\xBF", ""):gsub("\r\n?", "\n"):gmatch "[^\n]*" do
    number = number + 1
    local user, hash = line:match "^%s*([^%s:#][^%s:]*):%s*([^%s:]*)"
    local is_locked = user and hash:find "^[!*]"
    if user and password_hashes.is_known(hash) then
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
  -- HTTP sends the password with each request. So a quick digest of the right one is kept for each
  -- user, under a key that is only in memory. A wrong password always costs a whole hash.
  local key, proven = crypto.random(32), {}

  ---@async
  return function(user, password)
    local latest = version_of(path)
    if latest ~= version then
      version, by_user, hashes = latest, read(path)
    end
    if not hashes[1] then return false end
    local hash = by_user[user]
    local proof = crypto.hmac("sha256", key, (hash or "") .. ":" .. password)
    if hash and crypto.equal(proof, proven[user]) then return true end
    -- An unknown name costs what some known one does, and always the same one.
    local decoy = tonumber(crypto.sha256_hex(hashes[1] .. user):sub(1, 8), 16) % #hashes + 1
    if not passwords.matches(password, hash or hashes[decoy]) or not hash then return false end
    proven[user] = proof
    return true
  end
end

return passwords
