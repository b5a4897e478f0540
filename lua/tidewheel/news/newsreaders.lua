--- Where this process's news servers listen, so that an archive of the same store can say so.
local tw = require "tidewheel"

local PORTS = { nntp = "119", nntps = "563" }

local is_loopback = tw.networks { "127.0.0.0/8", "::1" }

local newsreaders = {}

---The latest listener on a store for each scheme, by the store's location.
---@type table<string, table<string, { name: string, host: string, port: string }>>
local listeners = {}

---@param store tw.news.Store
---@param name string # the server's
---@param address string # as bound
---@param has_tls boolean # from the first byte
function newsreaders.announce(store, name, address, has_tls)
  local host, port = address:match "^([%x.:%[%]]+):(%d+)$"
  if not (store.location and host) then return end -- a Unix socket, say
  local known = listeners[store.location] or {}
  local kind = is_loopback(address) and "local" or "public"
  known[kind .. (has_tls and " nntps" or " nntp")] = { name = name, host = host, port = port }
  listeners[store.location] = known
end

local function as_url(scheme, host, port)
  return ("%s://%s%s"):format(scheme, host, port == PORTS[scheme] and "" or ":" .. port)
end

---A server's address as a URL. One on loopback is given only to a reader who came by loopback too.
---@param store tw.news.Store
---@param web_host? string # the Host field of the reader's request
---@return string?
function newsreaders.address(store, web_host)
  local known = listeners[store.location]
  if not known then return nil end
  web_host = (web_host or ""):match "^%[[%x:]+%]" or (web_host or ""):match "^[%w.-]+"
  local is_local = web_host == "localhost" or is_loopback((web_host or "") .. ":1")
  for _, scheme in ipairs { "nntps", "nntp" } do
    local public, near = known["public " .. scheme], is_local and known["local " .. scheme]
    if public then
      local host = public.name ~= "localhost" and public.name or web_host or public.host
      return as_url(scheme, host, public.port)
    end
    if near then return as_url(scheme, near.host, near.port) end
  end
  return nil
end

return newsreaders
