--- Modules that come with OpenResty and need LuaJIT there, as loaders for `package.preload`.
local crypto = require "tidewheel.crypto"

local modules = {}

modules["table.new"] = function()
  return function() return {} end
end

modules["table.clear"] = function()
  return function(t)
    for key in pairs(t) do
      t[key] = nil
    end
  end
end

modules["resty.string"] = function() return { to_hex = crypto.hex } end

modules["resty.random"] = function()
  return { bytes = function(count) return crypto.random(count) end }
end

for _, algorithm in ipairs { "md5", "sha1", "sha224", "sha256", "sha384", "sha512" } do
  modules["resty." .. algorithm] = function()
    local Digest = {}
    Digest.__index = Digest

    function Digest.new() return setmetatable({ hasher = crypto.hasher(algorithm) }, Digest) end

    function Digest:update(bytes) return self.hasher:update(bytes) ~= nil end

    function Digest:final() return self.hasher:finish() end

    function Digest:reset()
      self.hasher = crypto.hasher(algorithm)
      return true
    end

    return Digest
  end
end

return modules
