--- `req:form()`: URL-encoded and multipart forms (RFC 7578).
local Upload = require "tidewheel.http.server.upload"
local fields = require "tidewheel.http.message.fields"
local multipart = require "tidewheel.core.multipart"
local part_text = require "tidewheel.http.server.part_text"
local reply = require "tidewheel.http.server.reply"
local request = require "tidewheel.http.server.request"
local rules = require "tidewheel.http.apps.rules"
local schema = require "tidewheel.schema"
local tw = require "tidewheel"
local wire = require "tidewheel.core.http"

local ENCODED = "application/x-www-form-urlencoded"
local MAX_PART_HEAD = 8 * 1024
local MAX_BOUNDARY = 1024 -- RFC 2046 allows 70, but some clients send more
local NO_PART = "The form has no part: check its boundary, and that its lines end in CRLF"

local check_limits = rules.checker("form", {
  max_parts = schema.count { default = 1000 },
  max_files = schema.count { default = 20 },
  max_text = schema.size { default = "1MiB" },
  max_file = schema.size(),
})

---@class tw.Form
---@field values table<string, (string|tw.Upload)[]>
---@field req tw.Request
---@field limits table<string, integer|false|nil>
---@field used table<string, integer> # of each limit
---@field parts tw.FormParts
---@field has_begun? boolean # an empty body is an empty form
---@field failure? any # is raised again, so that no later call gives a form with a gap in it
local Form = {}
Form.__index = Form

local EXCESS = {
  max_parts = "The form has more than %d fields",
  max_files = "The form has more than %d files",
  max_text = "The form has more than %d bytes of text",
  max_file = "A file has more than %d bytes",
}

---@param limit string
---@param amount integer
function Form:spend(limit, amount)
  self.used[limit] = (self.used[limit] or 0) + amount
  local max = self.limits[limit]
  if max and self.used[limit] > max then reply.fail(413, EXCESS[limit]:format(max)) end
end

---@param all table<string, any[]>
local function first_of_each(all)
  local first = {}
  for name, values in pairs(all) do
    first[name] = values[1]
  end
  return first, all
end

---@async
---@param req tw.Request
---@param charset? string
---@return any first, any all
local function read_encoded(req, limits, charset)
  local max_body = request.max_body(req)
  if limits.max_text and limits.max_text < max_body then req.max_body = limits.max_text end
  local first, all = wire.parse_form(request.body(req), true, limits.max_parts or nil)
  if not first then reply.fail(413, EXCESS.max_parts:format(limits.max_parts)) end
  if not charset then return first, all end
  local converted = {}
  for name, values in pairs(assert(all)) do
    for i, value in ipairs(values) do
      values[i] = part_text.in_utf8(value, charset)
    end
    converted[part_text.in_utf8(name, charset)] = values
  end
  return first_of_each(converted)
end

---Takes a multipart body in pieces of any size. It never waits.
---@class tw.FormParts
---@field form tw.Form
---@field name? string # of every part, if these are nested in one part of the form
---@field delimiter string
---@field unscanned string
---@field skip integer # bytes of the next content that belong to its head
---@field part? table # the one being read: its name, and its upload or its pieces of text
---@field ended? boolean
local Parts = {}
Parts.__index = Parts

---@param form tw.Form
---@param boundary? string
---@param name? string
---@return tw.FormParts
local function new_parts(form, boundary, name)
  if not boundary or boundary == "" then reply.fail(400, "The form has no boundary") end
  if #boundary > MAX_BOUNDARY then reply.fail(400, "The form's boundary is too long") end
  boundary = assert(boundary):gsub(", *charset=.*", "") -- a comma was put for the semicolon
  local parts =
    { form = form, name = name, delimiter = "\r\n--" .. boundary, unscanned = "\r\n", skip = 0 }
  return setmetatable(parts, Parts)
end

---@private
function Parts:begin_part(head)
  self.form:spend("max_parts", 1)
  self.form:spend("max_text", #head)
  self.form.used.max_file = 0
  local headers = wire.fields(head:sub(#"\r\n" + 1))
  local _, disposition = fields.parse(headers["content-disposition"])
  local media_type, parameters = fields.parse(headers["content-type"])
  local part = {
    name = self.name or part_text.name(disposition, "name"),
    filename = part_text.name(disposition, "filename"),
    type = headers["content-type"],
    charset = parameters.charset,
    decode = part_text.decoder(headers["content-transfer-encoding"]),
    undecoded = "",
  }
  self.part = part
  -- .NET sends an empty form as one part that has nothing in it.
  if not part.name and next(headers) then reply.fail(400, "A part has no name") end
  if media_type == "multipart/mixed" and not (self.name or part.filename) then
    part.nested = new_parts(self.form, parameters.boundary, part.name) -- RFC 7578 section 4.3
  elseif (part.filename or "") ~= "" then
    self:begin_file()
  end
end

---@private
function Parts:begin_file()
  local part = assert(self.part)
  self.form:spend("max_files", 1)
  part.upload = request.own(self.form.req, Upload.new(part.filename, part.type))
end

---@private
function Parts:add_content(bytes)
  local part = self.part
  if not part or bytes == "" then return end -- without a part, it is the preamble
  if not part.name then reply.fail(400, "A part has no name") end
  if part.nested then return part.nested:feed(bytes) end
  if part.decode then
    bytes, part.undecoded = part.decode(part.undecoded .. bytes)
  end
  if part.filename and not part.upload then self:begin_file() end
  self.form:spend(part.upload and "max_file" or "max_text", #bytes)
  if part.upload then return part.upload:append(bytes) end
  part[#part + 1] = bytes
end

---A file input that was left empty comes without a name or content, and counts as absent.
---@private
function Parts:end_part()
  local part, values = self.part, self.form.values
  if not part then return end
  if part.undecoded ~= "" or part.nested and not part.nested.ended then
    reply.fail(400, "A part is cut short")
  end
  if not part.name or part.nested or part.filename and not part.upload then return end
  if part.upload then assert(part.upload.file:seek "set") end
  values[part.name] = values[part.name] or {}
  table.insert(
    values[part.name],
    part.upload or part_text.in_utf8(table.concat(part), part.charset)
  )
end

---@param piece string
function Parts:feed(piece)
  local text, at = self.unscanned == "" and piece or self.unscanned .. piece, 0
  while not self.ended do
    local kind, length = multipart.next(text, at, self.delimiter, MAX_PART_HEAD)
    if not kind then break end
    if kind == "bad" then reply.fail(400, "A part's head is malformed or too long") end
    if kind == "content" then
      local first = at + self.skip + 1
      self:add_content(first == 1 and length == #text and text or text:sub(first, at + length))
    else
      self:end_part()
    end
    if kind == "head" then self:begin_part(text:sub(at + 1, at + length)) end
    -- If a part has no content, the line break that ends its head may also begin the delimiter.
    self.skip, self.ended = kind == "head" and #"\r\n" or 0, kind == "end"
    at = at + length - self.skip
  end
  self.unscanned = self.ended and "" or text:sub(at + 1)
end

---All that has been read is kept with the request before each wait, so a call that is cancelled
---loses nothing, and the next goes on from there.
---@async
---@param req tw.Request
---@param boundary? string
local function read_parts(req, limits, boundary)
  local form, piece = rawget(req, "tw.form_state"), nil
  if not form then
    form = setmetatable({ req = req, used = {}, values = {} }, Form)
    form.parts = new_parts(form, boundary)
    req["tw.form_state"], piece = form, rawget(req, "tw.body") -- taken by a middleware, perhaps
  end
  form.limits = limits
  if form.failure then error(form.failure, 0) end
  repeat -- past the last delimiter too, since only the end of the body shows that it was whole
    if piece and piece ~= "" then
      form.has_begun = true
      local ok, failure = pcall(form.parts.feed, form.parts, piece)
      form.failure = failure
      if not ok then error(failure, 0) end
      tw.pace()
    end
    piece = request.read(req)
  until not piece
  if form.has_begun and not form.parts.ended then
    reply.fail(400, form.parts.part and "The form is cut short" or NO_PART)
  end
  return first_of_each(form.values)
end

---@async
---@param req tw.Request
---@param limits? table
---@return table<string, string|tw.Upload> first # of each name
---@return table<string, (string|tw.Upload)[]> all
local function read_form(req, limits)
  limits = check_limits(limits)
  local coding = request.header(req, "content-encoding")
  if coding and coding:lower() ~= "identity" then reply.fail(415, "The form is compressed") end
  local content_type = request.header(req, "content-type")
  if content_type == ENCODED then return read_encoded(req, limits) end
  local media_type, parameters = fields.parse(content_type)
  if media_type == ENCODED then return read_encoded(req, limits, parameters.charset) end
  if media_type == "multipart/form-data" then
    return read_parts(req, limits, parameters.boundary)
  end
  if rawget(req, "tw.source") then reply.fail(415, "The body is not a form") end
  return {}, {}
end

return read_form
