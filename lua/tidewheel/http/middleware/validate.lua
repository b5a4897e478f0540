--- `http.validate`: checks a JSON or form body against a `tidewheel.schema` rule, and puts the
--- result in `req.input`.
local define = require "tidewheel.http.middleware.define"
local fields = require "tidewheel.http.message.fields"
local reply = require "tidewheel.http.server.reply"
local request = require "tidewheel.http.server.request"
local schema = require "tidewheel.schema"

local FORMS = { ["application/x-www-form-urlencoded"] = true, ["multipart/form-data"] = true }
local TRUTHS = { on = true, ["true"] = true, ["1"] = true }
TRUTHS.off, TRUTHS["false"], TRUTHS["0"] = false, false, false

local WRONG_TYPE = "Send JSON with content-type: application/json, or a form"

---A form has only text. A blank stands for no value, unless text is wanted.
local function from_text(rule, value)
  if value == "" and rule.kind ~= "string" then return nil end
  if rule.kind == "boolean" and TRUTHS[value] ~= nil then return TRUTHS[value] end
  return value
end

local function from_form(rule, all)
  local input = {}
  for name, values in pairs(all) do
    if name:find '^%s*%[?%s*{%s*"' then reply.fail(415, WRONG_TYPE) end -- as `curl -d` sends JSON
    local field = rule.fields and rule.fields[name] or rule.kind == "map" and rule.of or {}
    if field.kind == "list" then
      input[name] = {}
      for _, value in ipairs(values) do
        input[name][#input[name] + 1] = from_text(field.of, value)
      end
    else
      -- A checkbox follows the hidden field that stands for its being off.
      input[name] = from_text(field, values[field.kind == "boolean" and #values or 1])
    end
  end
  return input
end

---@async
local function read(req, rule)
  local media_type = fields.parse(request.header(req, "content-type"))
  if media_type == "application/json" or media_type:find "%+json$" then return request.json(req) end
  if not FORMS[media_type] and rawget(req, "tw.source") then reply.fail(415, WRONG_TYPE) end
  return from_form(rule, select(2, request.form(req)))
end

return define("validate", function(rule)
  rule = schema.derive(rule, { required = true })
  return function(app)
    ---@async
    return function(req)
      local input, message, field = schema.accept(rule, read(req, rule), "the body")
      if message then error(reply.failure(422, message, nil, field)) end
      req.input = input
      return app(req)
    end
  end
end)
