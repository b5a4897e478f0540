--- The request that an app sees, whatever the HTTP version. Most fields are made on first use.
---
--- Every name on a request is the app's to assign, as in `req.body = req:json()`. So what we rely
--- on is under keys that are not names, and our code calls `request.header(req, name)` and its like
--- from this module, never a method.
local amendments = require "tidewheel.http.server.amendments"
local misuse = require "tidewheel.http.message.misuse"
local paths = require "tidewheel.http.server.paths"
local reply = require "tidewheel.http.server.reply"
local wire = require "tidewheel.core.http"

local field, rawget = wire.field, rawget

---Where a request's body comes from.
---@class tw.BodySource
---@field read async fun(self, max_body: integer, whole?: boolean): string?
---@field invite async fun(self) # sends the 100 Continue that the client may be waiting for
---@field skippable fun(self): boolean # the connection can go on though the rest is unread
---@field done? boolean # every further read gives nil
---@field failure? integer # the status that every further read fails with
---@field held? string[] # what an interrupted `req:body()` had taken

---@class tw.Request
---@field method string
---@field path string # decoded, without empty or dot segments
---@field target string # as it was sent
---@field version string # "1.1"
---@field scheme "http"|"https"
---@field peer string # "host:port"
---@field query table<string, string> # each key's first value
---@field headers table<string, string> # by lower-case name; repeats are joined
---@field params table<string, string> # from the route
---@field rest? string # what the route's `*` matched
---@field host string # in lower case, without a port; "" if the request names none
---@field cookies table<string, string>
---@field max_body integer # set it before reading the body
---@field conn tw.Connection
---@field user? any # from `http.basic_auth` or `http.bearer_auth`; a string is logged
---@field id? string # from `http.request_id`
---@field session? table # from `http.sessions`
---@field input? any # from `http.validate`
---@field ["tw.conn"] tw.Connection
---@field ["tw.head"] string # the request line and header lines
---@field ["tw.escaped"] boolean # the path can be read in more than one way
---@field ["tw.forwarded_for"]? string # the peer, if a proxy's header named it
---@field ["tw.source"]? tw.BodySource
---@field ["tw.body"]? string # once it has been read whole
---@field ["tw.form"]? table[]
---@field ["tw.id"]? string
---@field ["tw.place"]? tw.Place
---@field ["tw.backend"]? string # the last that a proxy has tried
---@field ["tw.amendments"]? tw.Amendment # all of them, as one
---@field ["tw.error_shape"]? tw.ErrorShape
---@field ["tw.owned"]? any[]
local methods = {}

---@type table<string, fun(head: string): any>
local FROM_HEAD = { target = wire.target, headers = wire.fields, query = wire.query }

---@type table<string, fun(req: tw.Request): any>
local makers = {}

function makers.version(req) return req["tw.head"]:match " HTTP/([%d.]+)\r" end

---The parser has made it already, unless the request is escaped.
function makers.path(req) return paths.decode(req["tw.head"]) end

function makers.scheme(req) return req["tw.conn"]:is_secure() and "https" or "http" end

function makers.peer(req) return req["tw.conn"]:peer() end

function makers.conn(req) return req["tw.conn"] end

function makers.params() return {} end

function makers.max_body(req) return rawget(req, "max_body") or req["tw.conn"]["tw.limits"].max_body end

---A target in absolute form overrules the field (RFC 9112 section 3.2.2).
function makers.host(req)
  local authority = req.target:match "^%a+://([^/?]*)" or methods.header(req, "host") or ""
  return (authority:lower():gsub(":%d*$", ""):gsub("%.$", ""))
end

function makers.cookies(req) return wire.cookies(methods.header(req, "cookie") or "") end

---Every value of a query key, in order.
---@param key string
---@return string[]
function methods:query_all(key)
  if not (self and self["tw.head"]) then misuse("req", "query_all") end
  return select(2, wire.query(self["tw.head"], true))[key] or {}
end

---One header, without making the table of all of them.
---@param name string
---@return string?
function methods:header(name)
  if not (self and self["tw.head"]) then misuse("req", "header") end
  local headers = rawget(self, "headers")
  if headers then return headers[name:lower()] end
  return field(self["tw.head"], name)
end

---The next piece of the body, or nil at its end. Fails the request as `body` does.
---@async
---@return string?
function methods:read()
  if not (self and self["tw.head"]) then misuse("req", "read") end
  local source = self["tw.source"]
  local held = source and source.held
  if held and held[1] then return table.remove(held, 1) end
  return source and source:read(self.max_body)
end

---The whole body, or what `read` has left. One that is cut off, too slow or too large fails the
---request with 400, 408 or 413. One that is interrupted leaves all of it to be read.
---@async
---@return string
function methods:body()
  if not (self and self["tw.head"]) then misuse("req", "body") end
  local source = self["tw.source"]
  local body = source and rawget(self, "tw.body")
  if body or not source then return body or "" end
  local max, held = makers.max_body(self), source.held
  body = source:read(max, true)
  if held or body and not source.done then
    held = held or {}
    source.held = held
    while body do
      held[#held + 1] = body
      body = source:read(max, true)
    end
    body, source.held = table.concat(held), nil
  end
  self["tw.body"] = body or ""
  return body or ""
end

local decode -- loaded when first used, as a build may lack the library

---The body, decoded. Bad JSON fails the request with 400.
---@async
---@return any
function methods:json()
  if not (self and self["tw.head"]) then misuse("req", "json") end
  decode = decode or require("tidewheel.json").decode_paced
  local value, problem = decode(methods.body(self))
  if value == nil then reply.fail(400, problem) end
  return value
end

local read_form -- loaded when first used

---The body as a form: the first value of each name, and the list of all. A file is an upload.
---@async
---@param limits? { max_parts: any, max_files: any, max_text: any, max_file: any }
---@return table<string, string|tw.Upload> first
---@return table<string, (string|tw.Upload)[]> all
function methods:form(limits)
  if not (self and self["tw.head"]) then misuse("req", "form") end
  read_form = read_form or require "tidewheel.http.server.form"
  local form = rawget(self, "tw.form") or { read_form(self, limits) }
  self["tw.form"] = form
  return form[1], form[2]
end

---Has a function called with the headers of whichever reply ends the request, to change them.
---@param amend tw.Amendment
function methods:on_reply(amend)
  if not (self and self["tw.head"]) then misuse("req", "on_reply") end
  if type(amend) ~= "function" then error("on_reply takes a function", 2) end
  amendments.add(self, amend)
end

---Puts a header on whichever reply ends the request, unless that reply has its own.
---@param name string
---@param value string|number|false|string[] # false removes it
function methods:set_reply_header(name, value)
  if not (self and self["tw.head"]) then misuse("req", "set_reply_header") end
  if type(name) ~= "string" or value == nil then
    error("set_reply_header takes a name and a value", 2)
  end
  name = name:lower()
  amendments.add(self, function(headers) amendments.offer(headers, name, value) end)
end

---For what is made of a body: has a `<close>` value closed once the reply is queued, or lost.
---@generic T
---@param value T
---@return T
function methods:own(value)
  self["tw.owned"] = rawget(self, "tw.owned") or {}
  table.insert(self["tw.owned"], value)
  return value
end

local Request = wire.REQUEST

function Request.__close(req)
  local owned = rawget(req, "tw.owned")
  if not owned then return end
  for _, value in ipairs(owned) do
    local _value <close> = value
  end
end

function Request.__index(req, key)
  local value = methods[key]
  if value then return value end
  local make = FROM_HEAD[key]
  if make then
    value = make(req["tw.head"])
  else
    make = makers[key]
    if not make then return nil end
    value = make(req)
  end
  req[key] = value
  return value
end

local request = { METATABLE = Request, version = makers.version, max_body = makers.max_body }
for name, method in pairs(methods) do
  request[name] = method
end

return request
