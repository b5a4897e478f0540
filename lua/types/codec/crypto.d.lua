---@meta tidewheel.core.crypto
local crypto = {}

---@alias tw.DigestName "sha256"|"sha384"|"sha512"|"sha3-256"|"sha1"|"md5"|string

---@class tw.Hasher: userdata
---@field update fun(self: tw.Hasher, bytes: string): tw.Hasher
---@field finish fun(self: tw.Hasher): string

---@param algorithm tw.DigestName
---@param bytes string
---@return string bytes
function crypto.digest(algorithm, bytes) end

---@param algorithm tw.DigestName
---@param key string
---@param bytes string
---@return string bytes
function crypto.hmac(algorithm, key, bytes) end

---A digest, or with a key an HMAC, of a message that comes in pieces.
---@param algorithm tw.DigestName
---@param key? string
---@return tw.Hasher
function crypto.hasher(algorithm, key) end

---@param count integer
---@return string bytes # fit for keys
function crypto.random(count) end

---Takes a time that depends only on the lengths. It is false if either is missing.
---@param a string|false|nil
---@param b string|false|nil
---@return boolean
function crypto.equal(a, b) end

---AES-256-GCM. A nonce must never be used twice with one key.
---@param key string # 32 bytes
---@param nonce string # 12 bytes
---@param bytes string
---@param context? string # authenticated, but not part of the result
---@return string encrypted # the ciphertext, followed by a tag of 16 bytes
function crypto.encrypt(key, nonce, bytes, context) end

---@param key string
---@param nonce string
---@param encrypted string
---@param context? string
---@return string? bytes, string? message, "invalid"? code
function crypto.decrypt(key, nonce, encrypted, context) end

return crypto
