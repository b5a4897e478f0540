--- `http.sessions`: `req.session` is a table that lasts from one of a browser's requests to the
--- next. It is kept in a cookie that the client can neither read nor change.
local amendments = require "tidewheel.http.server.amendments"
local cookie = require "tidewheel.http.message.cookies"
local crypto = require "tidewheel.crypto"
local define = require "tidewheel.http.middleware.define"
local json = require "tidewheel.json"

local EMPTY = "{}"

---What a request came with.
---@class tw.OpenedSession
---@field text string # as JSON
---@field saved? integer # the Unix time of its last change
---@field is_outdated? boolean # it was sealed with an older secret

---@return table session # empty if the cookie is missing, forged or expired
---@return tw.OpenedSession
local function open(settings, sealed)
  for place, secret in ipairs(sealed and settings.secret or {}) do
    local saved, text = (crypto.unseal(secret, sealed, settings.context) or ""):match "^(%d+) (.*)"
    saved = tonumber(saved)
    if saved and os.time() < saved + settings.max_age / 1000 then
      local session = json.decode(text)
      -- It is encoded anew, since another table may give the same keys in another order.
      return session, { text = json.encode(session), saved = saved, is_outdated = place > 1 }
    end
  end
  return {}, { text = EMPTY }
end

local function encode(session)
  if not session or type(session) == "table" and not next(session) then return EMPTY end
  if type(session) ~= "table" then error("req.session must be a table, or nil to end it", 0) end
  local ok, text = pcall(json.encode, session)
  return ok and text or error("req.session must hold only what JSON can: " .. text, 0)
end

local function cookie_of(settings, req, text, saved)
  local secure = settings.secure
  if secure == nil then secure = req.scheme == "https" end
  local value = text ~= EMPTY
    and crypto.seal(settings.secret[1], saved .. " " .. text, settings.context)
  return cookie(settings.name, value, {
    max_age = math.max(settings.max_age - (os.time() - saved) * 1000, 0) .. "ms",
    path = settings.path,
    domain = settings.domain,
    secure = secure,
    http_only = settings.http_only,
    same_site = settings.same_site,
  })
end

---A shared cache that kept a reply with its cookie would hand the session to the next visitor.
local function keep_private(headers)
  local control = headers["cache-control"] or ""
  if type(control) == "table" then control = table.concat(control, ",") end
  local kept = { "private" }
  for directive in control:gmatch "[^,%s][^,]*" do
    local name = directive:lower():match "^[%a-]*"
    if name ~= "public" and name ~= "private" and name ~= "s-maxage" then
      kept[#kept + 1] = directive
    end
  end
  headers["cache-control"] = table.concat(kept, ", ")
end

---@param opened tw.OpenedSession
local function save(settings, opened, headers, status, req)
  amendments.offer(headers, "vary", "cookie")
  if status >= 500 then return end -- the work that the change stands for may have been undone
  local text = encode(req.session)
  local is_changed = text ~= opened.text
  if not is_changed and not opened.is_outdated then return end
  local saved = is_changed and os.time() or opened.saved
  amendments.offer(headers, "set-cookie", cookie_of(settings, req, text, saved))
  keep_private(headers)
end

return define("sessions", function(settings)
  settings.context = "session " .. settings.name
  return function(app)
    ---@async
    return function(req)
      if rawget(req, "tw.session") then error("this request has a session already", 0) end
      local session, opened = open(settings, req.cookies[settings.name])
      req.session, req["tw.session"] = session, true
      amendments.add(req, function(...) save(settings, opened, ...) end)
      return app(req)
    end
  end
end)
