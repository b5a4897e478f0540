--- Digests, HMAC, random bytes, hex and base64, and authenticated encryption, on OpenSSL.
local core = require "tidewheel.core.crypto"
local disk = require "tidewheel.core.disk"
local radix = require "tidewheel.core.radix"

local crypto = {
  digest = core.digest,
  hmac = core.hmac,
  hasher = core.hasher,
  random = core.random,
  equal = core.equal,
  encrypt = core.encrypt,
  decrypt = core.decrypt,
  hex = radix.hex,
  from_hex = radix.from_hex,
  base64 = radix.base64,
  from_base64 = radix.from_base64,
  base64url = radix.base64url,
  from_base64url = radix.from_base64url,
}

local SHORTEST_SECRET = 32
local SALT_SIZE = 24
local OWNER_ONLY = tonumber("600", 8)
local LOCK_PATIENCE = 5000

---Each sealed message has a key of its own, made from the secret and a random salt, so one nonce
---does for all. With one key and random nonces, GCM is safe for only 2^32 messages.
local NONCE = ("\0"):rep(12)

local function key_of(secret, salt)
  if type(secret) ~= "string" or #secret < SHORTEST_SECRET then
    error("the secret must be a string of 32 bytes or more: `openssl rand -hex 32` makes one", 3)
  end
  return core.hmac("sha256", secret, "tidewheel seal " .. salt)
end

---The commonest digest, in its commonest form.
---@param bytes string
---@return string hex
function crypto.sha256_hex(bytes) return radix.hex(core.digest("sha256", bytes)) end

---Text that cannot be guessed, and is safe in a URL, a cookie or a file's name.
---@return string # 24 random bytes, as 32 characters
function crypto.token() return radix.base64url(core.random(24)) end

---@return string? text # nil if the file is empty or cannot be read
local function read_secret(path)
  local file <close> = io.open(path, "rb")
  return file and (file:read "a" or ""):match "^%s*(.*%S)"
end

---The lock makes processes that start together agree on one secret.
---@return string? secret, string? message
local function make_secret(path)
  local lock <close>, problem = disk.lock(path, LOCK_PATIENCE, OWNER_ONLY)
  if not lock then return nil, problem or path .. ": another process has locked it" end
  local secret = read_secret(path)
  if secret then return secret end
  secret = radix.hex(core.random(SHORTEST_SECRET))
  local file <close>, refusal = io.open(path, "wb")
  if not file then return nil, refusal end
  file:write(secret, "\n")
  local written, failure = file:flush()
  if not written then return nil, path .. ": " .. failure end
  return secret
end

---The secret in a file. A missing or empty file is given a new one.
---@param path string
---@return string secret
function crypto.secret_file(path)
  if type(path) ~= "string" then error("bad argument #1 to 'secret_file' (a path expected)", 2) end
  local secret, problem = read_secret(path), nil
  if not secret then
    secret, problem = make_secret(path)
  end
  return secret or error("cannot keep a secret in " .. problem, 2)
end

---Encrypts and authenticates a message, as text that is safe in a URL or a cookie.
---@param secret string # 32 bytes or more
---@param bytes string
---@param context? string # what it is for; `unseal` must be given the same
---@return string sealed
function crypto.seal(secret, bytes, context)
  local salt = core.random(SALT_SIZE)
  return radix.base64url(salt .. core.encrypt(key_of(secret, salt), NONCE, bytes, context))
end

---@param secret string
---@param sealed string
---@param context? string
---@return string? bytes, string? message, "invalid"? code
function crypto.unseal(secret, sealed, context)
  local raw = radix.from_base64url(sealed)
  -- Only one spelling is taken, so that a list of used or revoked messages cannot be got round.
  if not raw or radix.base64url(raw) ~= sealed then raw = "" end
  return core.decrypt(key_of(secret, raw:sub(1, SALT_SIZE)), NONCE, raw:sub(SALT_SIZE + 1), context)
end

return crypto
