--- The request that an app sees, whatever the HTTP version. Most fields are made on first use.
local misuse = require "tidewheel.http.misuse"
local reply = require "tidewheel.http.reply"
local wire = require "tidewheel.core.http"

---Where a request's body comes from.
---@class tw.BodySource
---@field read async fun(self, max_body: integer, whole?: boolean): string?
---@field invite async fun(self) # sends the 100 Continue that the client may be waiting for
---@field skippable fun(self): boolean # the connection can go on though the rest is unread
---@field done? boolean # every further read gives nil
---@field failure? integer # the status that every further read fails with

---@class tw.Request
---@field method string
---@field path string # decoded
---@field target string # as it was sent
---@field version string # "1.1"
---@field scheme "http"|"https"
---@field peer string # "host:port"
---@field forwarded_for? string # the peer, if a proxy's header named it
---@field query table<string, string> # each key's first value
---@field headers table<string, string> # by lower-case name; repeats are joined
---@field params table<string, string> # from the route
---@field rest? string # what the route's `*` matched
---@field host string # in lower case, without a port; "" if the request names none
---@field cookies table<string, string>
---@field max_body integer # set it before reading the body
---@field conn tw.Connection
---@field head string # the request line and header lines
---@field escaped boolean # the path had a percent sign in it
---@field body_source? tw.BodySource
---@field package owned? any[]
---@field package parsed_form? table[]
---@field package whole_body? string
local methods = {}

---@type table<string, fun(head: string): any>
local FROM_HEAD = { target = wire.target, headers = wire.fields, query = wire.query }

---@type table<string, fun(req: tw.Request): any>
local makers = {}

function makers.version(req) return req.head:match " HTTP/([%d.]+)\r" end

function makers.scheme(req) return req.conn:is_secure() and "https" or "http" end

function makers.peer(req) return req.conn:peer() end

function makers.params() return {} end

function makers.max_body(req) return req.conn.limits.max_body end

---A target in absolute form overrules the field (RFC 9112 section 3.2.2).
function makers.host(req)
  local authority = req.target:match "^%a+://([^/?]*)" or req:header "host" or ""
  return (authority:lower():gsub(":%d*$", ""):gsub("%.$", ""))
end

function makers.cookies(req) return wire.cookies(req:header "cookie" or "") end

---Every value of a query key, in order.
---@param key string
---@return string[]
function methods:query_all(key)
  if not (self and self.head) then misuse("req", "query_all") end
  return select(2, wire.query(self.head, true))[key] or {}
end

---One header, without making the table of all of them.
---@param name string
---@return string?
function methods:header(name)
  if not (self and self.head) then misuse("req", "header") end
  local headers = rawget(self, "headers")
  if headers then return headers[name:lower()] end
  return wire.field(self.head, name:lower())
end

---The next piece of the body, or nil at its end. Fails the request as `body` does.
---@async
---@return string?
function methods:read()
  if not (self and self.head) then misuse("req", "read") end
  local source = rawget(self, "body_source")
  return source and source:read(self.max_body)
end

---The whole body, or what `read` has left. One that is cut off, too slow or too large fails the
---request with 400, 408 or 413.
---@async
---@return string
function methods:body()
  if not (self and self.head) then misuse("req", "body") end
  local source = rawget(self, "body_source")
  if not source or rawget(self, "whole_body") then return self.whole_body or "" end
  local max = rawget(self, "max_body") or makers.max_body(self)
  local body = source:read(max, true)
  local more = body and not source.done and source:read(max, true)
  if more then
    local pieces = { body }
    repeat
      pieces[#pieces + 1], more = more, source:read(max, true)
    until not more
    body = table.concat(pieces)
  end
  self.whole_body = body or ""
  return body or ""
end

local decode -- loaded when first used, as a build may lack the library

---The body, decoded. Bad JSON fails the request with 400.
---@async
---@return any
function methods:json()
  if not (self and self.head) then misuse("req", "json") end
  decode = decode or require("tidewheel.json").decode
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
  if not (self and self.head) then misuse("req", "form") end
  read_form = read_form or require "tidewheel.http.form"
  local form = rawget(self, "parsed_form") or { read_form(self, limits) }
  self.parsed_form = form
  return form[1], form[2]
end

---For what is made of a body: has a `<close>` value closed once the reply is queued, or lost.
---@generic T
---@param value T
---@return T
function methods:own(value)
  self.owned = self.owned or {}
  table.insert(self.owned, value)
  return value
end

local Request = { __name = "tw.Request" }

function Request.__close(req)
  local owned = rawget(req, "owned")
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
    value = make(req.head)
  else
    make = makers[key]
    if not make then return nil end
    value = make(req)
  end
  req[key] = value
  return value
end

return Request
