--- What middleware has asked to have done to a request's reply, however that reply comes about.
--- The server does it once the app has returned or raised. So no middleware has to catch an error,
--- and one that holds a transaction still sees every failure.
local reply = require "tidewheel.http.server.reply"
local wire = require "tidewheel.core.http"

local copy_fields, rawget, rawset, type = wire.copy_fields, rawget, rawset, type

local NONE = {}

---@alias tw.Amendment fun(headers: tw.Headers, status: integer, req: tw.Request)

---An error that the server would answer with plain text.
---@class tw.Problem
---@field status integer
---@field message string # fit for the client; never the text of a Lua error
---@field field? string # the part of the body that `http.validate` refused

---@alias tw.ErrorShape async fun(req: tw.Request, problem: tw.Problem): integer?, table?, tw.Body

local amendments = {}

---Whether any request has had one, which is cheaper to ask than a request.
amendments.in_use = false

---The last that is added runs first, as the innermost middleware sees a reply first.
---@param req tw.Request
---@param amendment tw.Amendment
function amendments.add(req, amendment)
  local earlier = rawget(req, "tw.amendments")
  if not earlier then
    req["tw.amendments"], amendments.in_use = amendment, true
    return
  end
  req["tw.amendments"] = function(...)
    amendment(...)
    return earlier(...)
  end
end

local function joined(old, new)
  local list = type(old) == "table" and table.move(old, 1, #old, 1, {}) or { old }
  return type(new) == "table" and table.move(new, 1, #new, #list + 1, list)
    or table.move({ new }, 1, 1, #list + 1, list)
end

local ADDS_UP = { ["set-cookie"] = true, vary = true, link = true }

---Sets a header unless the reply has its own. A few headers take both values, and false removes.
---@param headers tw.Headers # with names in lower case
---@param name string # likewise
---@param value any
function amendments.offer(headers, name, value)
  local own = rawget(headers, name)
  if own == nil or value == false then
    rawset(headers, name, value)
  elseif own and ADDS_UP[name] and own ~= value then
    headers[name] = name == "set-cookie" and joined(value, own) or joined(own, value)
  end
end

local function both(old, new) return old and new and joined(old, new) or new end

---The app's table may be shared between replies, and may use capitals.
local function own_copy(headers) return copy_fields(headers or NONE, both) end

---Closes a body that will not be sent, because an amendment has raised.
local Unsent = {}

function Unsent:__close(err) local _body <close> = err ~= nil and self.body or nil end

---@param req tw.Request
---@return tw.Headers? headers # to send in place of those given
function amendments.apply(req, status, headers, body)
  local amend = rawget(req, "tw.amendments")
  local is_sound = amend and math.type(status) and (headers == nil or type(headers) == "table")
  if not is_sound then return headers end
  body = type(body) ~= "string" and reply.closable(body)
  local _unsent <close> = body and setmetatable({ body = body }, Unsent)
  headers = own_copy(headers)
  amend(headers, status, req)
  return headers
end

---Has a plain-text error made into the app's own form. Headers such as `allow` are kept.
---@async
---@param req tw.Request
---@param field? string
---@return integer status, tw.Headers? headers, tw.Body body
function amendments.shape(req, field, status, plain, text)
  local shape = rawget(req, "tw.error_shape")
  if not shape or not math.type(status) or status < 400 then return status, plain, text end
  local problem = { status = status, message = text:gsub("\n$", ""), field = field }
  local shaped, headers, body = shape(req, problem)
  if not shaped then return status, plain, text end
  headers = own_copy(headers)
  for name, value in pairs(own_copy(plain)) do
    if name ~= "content-type" then amendments.offer(headers, name, value) end
  end
  return shaped, headers, body
end

---For when even a 500 cannot be sent: gives up the error's shape, or else the amendments.
---@param req tw.Request
---@return boolean # false if there was nothing left to give up
function amendments.give_up(req)
  local key = rawget(req, "tw.error_shape") and "tw.error_shape" or "tw.amendments"
  local had = rawget(req, key) ~= nil
  req[key] = nil
  return had
end

return amendments
