--- `req:form()`: URL-encoded and multipart forms (RFC 7578).
local Upload = require "tidewheel.http.upload"
local core = require "tidewheel.core"
local fields = require "tidewheel.http.fields"
local multipart = require "tidewheel.core.multipart"
local reply = require "tidewheel.http.reply"
local rules = require "tidewheel.http.rules"
local schema = require "tidewheel.schema"
local wire = require "tidewheel.core.http"

local ENCODED = "application/x-www-form-urlencoded"
local MAX_PART_HEAD = 8 * 1024
local MAX_BOUNDARY = 70 -- RFC 2046 section 5.1.1

local check_limits = rules.checker("form", {
  max_parts = schema.count { default = 1000 },
  max_files = schema.count { default = 20 },
  max_text = schema.size { default = "1MiB" },
  max_file = schema.size(),
})

---@class tw.Form
---@field values table<string, (string|tw.Upload)[]>
---@field private req tw.Request
---@field private limits table<string, integer|false|nil>
---@field private used table<string, integer> # of each limit
---@field private part? table # the one being read: its name, and its upload or its pieces of text
local Form = {}
Form.__index = Form

local EXCESS = {
  max_parts = "The form has more than %d fields",
  max_files = "The form has more than %d files",
  max_text = "The form has more than %d bytes of text",
  max_file = "A file has more than %d bytes",
}

---@private
function Form:spend(limit, amount)
  self.used[limit] = (self.used[limit] or 0) + amount
  local max = self.limits[limit]
  if max and self.used[limit] > max then reply.fail(413, EXCESS[limit]:format(max)) end
end

---@async
---@param req tw.Request
---@return any first, any all
local function read_encoded(req, limits)
  if limits.max_text and limits.max_text < req.max_body then req.max_body = limits.max_text end
  local first, all = wire.parse_form(req:body(), true, limits.max_parts or nil)
  if not first then reply.fail(413, EXCESS.max_parts:format(limits.max_parts)) end
  return first, all
end

---Browsers escape these three in a part's names, and not the percent sign itself.
local function unescape_name(name)
  return (name:gsub("%%(%x%x)", { ["22"] = '"', ["0D"] = "\r", ["0A"] = "\n" }))
end

---@private
function Form:begin_part(head)
  self:spend("max_parts", 1)
  local headers = wire.fields(head:sub(#"\r\n" + 1))
  local kind, parameters = fields.parse(headers["content-disposition"])
  if kind ~= "form-data" or not parameters.name then reply.fail(400, "A part has no name") end
  self:spend("max_text", #head)
  self.part = { name = unescape_name(parameters.name), filename = parameters.filename }
  self.part.type, self.used.max_file = headers["content-type"], 0
  if (parameters.filename or "") ~= "" then self:begin_file() end
end

---@private
function Form:begin_file()
  local part = assert(self.part)
  self:spend("max_files", 1)
  part.upload = self.req:own(Upload.new(unescape_name(part.filename), part.type))
end

---@private
function Form:add_content(bytes)
  local part = self.part
  if not part then return end -- the preamble
  if part.filename and not part.upload then self:begin_file() end
  self:spend(part.upload and "max_file" or "max_text", #bytes)
  if part.upload then return part.upload:append(bytes) end
  part[#part + 1] = bytes
end

---A file input that was left empty comes without a name or content, and counts as absent.
---@private
function Form:end_part()
  local part = self.part
  if not part or part.filename and not part.upload then return end
  if part.upload then assert(part.upload.file:seek "set") end
  self.values[part.name] = self.values[part.name] or {}
  table.insert(self.values[part.name], part.upload or table.concat(part))
end

---@async
---@param boundary string
function Form:read_parts(boundary)
  if #boundary == 0 or #boundary > MAX_BOUNDARY then reply.fail(400, "The form has no boundary") end
  local taken = rawget(self.req, "whole_body") or "" -- by a middleware, perhaps
  local delimiter, text, at = "\r\n--" .. boundary, "\r\n" .. taken, 0
  repeat
    local kind, length = multipart.next(text, at, delimiter, MAX_PART_HEAD)
    if kind == "bad" then reply.fail(400, "A part's head is malformed or too long") end
    if kind then
      local bytes = length == #text and text or text:sub(at + 1, at + length)
      at = at + length
      if kind == "content" then
        self:add_content(bytes)
      else
        self:end_part()
      end
      if kind == "head" then self:begin_part(bytes) end
    else
      local more = self.req:read() or reply.fail(400, "The form is cut short")
      text, at = at == #text and more or text:sub(at + 1) .. more, 0
    end
    core.pace()
  until kind == "end"
  repeat
  until not self.req:read() -- only the end of the body shows that it was whole
end

---@async
---@param req tw.Request
---@param limits? table
---@return table<string, string|tw.Upload> first # of each name
---@return table<string, (string|tw.Upload)[]> all
return function(req, limits)
  limits = check_limits(limits)
  local media_type = req:header "content-type"
  local parameters
  if media_type ~= ENCODED then
    media_type, parameters = fields.parse(media_type)
  end
  if req:header "content-encoding" then reply.fail(415, "The form is compressed") end
  if media_type == ENCODED then return read_encoded(req, limits) end

  local form = setmetatable({ req = req, limits = limits, used = {}, values = {} }, Form)
  if media_type == "multipart/form-data" then
    form:read_parts(parameters.boundary or "")
  elseif rawget(req, "body_source") then
    reply.fail(415, "The body is not a form")
  end
  local first = {}
  for name, values in pairs(form.values) do
    first[name] = values[1]
  end
  return first, form.values
end
