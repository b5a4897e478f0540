--- The slow work of `tidewheel.passwords`, which calls this module on another thread.
local crypto = require "tidewheel.crypto"

local hashes = {}

local DIGITS = "./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
local APR1 = "^%$apr1%$([^$]*)%$" .. ("[%w./]"):rep(22) .. "$"
local SHA1 = "^{SHA}" .. ("[%w+/]"):rep(27) .. "=$"

---Which bytes of the last digest make up each group of digits in an apr1 hash.
local GROUPS = { { 1, 7, 13 }, { 2, 8, 14 }, { 3, 9, 15 }, { 4, 10, 16 }, { 5, 11, 6 }, { 12 } }

---It is loaded late, since a build may lack libcrypt.
local function crypt() return require "tidewheel.core.crypt" end

local function md5(bytes) return crypto.digest("md5", bytes) end

---The default of `htpasswd`: MD5-crypt under another name. The name is hashed too, so crypt(3)
---cannot compute it.
local function apr1(password, salt)
  local length, filler = #password, md5(password .. salt .. password)
  local text = password .. "$apr1$" .. salt .. filler:rep(length // 16 + 1):sub(1, length)
  while length > 0 do
    text, length = text .. (length & 1 == 1 and "\0" or password:sub(1, 1)), length >> 1
  end
  local digest = md5(text)
  for round = 0, 999 do
    local middle = (round % 3 > 0 and salt or "") .. (round % 7 > 0 and password or "")
    digest = md5(round & 1 == 1 and password .. middle .. digest or digest .. middle .. password)
  end

  local hash = "$apr1$" .. salt .. "$"
  for _, group in ipairs(GROUPS) do
    local bits = 0
    for _, at in ipairs(group) do
      bits = bits << 8 | digest:byte(at)
    end
    for _ = 0, #group do
      hash, bits = hash .. DIGITS:sub((bits & 63) + 1, (bits & 63) + 1), bits >> 6
    end
  end
  return hash
end

---Whether a password file may hold this. A hash by DES, which has no prefix, may not: it looks like
---a password in the clear, and covers only eight characters.
---@param hash string
---@return boolean
function hashes.is_known(hash)
  if hash:find(APR1) or hash:find(SHA1) then return true end
  return hash:find "^%$" ~= nil and crypt().knows_method(hash)
end

---@param password string
---@return string? hash, string? message
function hashes.make(password) return crypt().hash(password) end

---@param password string
---@param hash string
---@return boolean? matches, string? message
function hashes.matches(password, hash)
  local salt = hash:match(APR1)
  if salt then return crypto.equal(apr1(password, salt), hash) end
  if hash:find(SHA1) then
    return crypto.equal("{SHA}" .. crypto.base64(crypto.digest("sha1", password)), hash)
  end
  return crypt().matches(password, hash)
end

return hashes
