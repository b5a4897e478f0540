--- A test's form, as a browser sends it: multipart if it has a file, and otherwise URL-encoded.
local crypto = require "tidewheel.crypto"
local url = require "tidewheel.http.client.url"

local function is_upload(value) return type(value) == "table" and value.filename ~= nil end

local function quoted(name)
  local function percent(char) return ("%%%02X"):format(char:byte()) end
  return '"' .. name:gsub('["\r\n]', percent) .. '"'
end

local function part(name, value)
  local head = "content-disposition: form-data; name=" .. quoted(name)
  if not is_upload(value) then return head .. "\r\n\r\n" .. tostring(value) end
  local media_type = value.type or "application/octet-stream"
  head = ("%s; filename=%s\r\ncontent-type: %s"):format(head, quoted(value.filename), media_type)
  return head .. "\r\n\r\n" .. (value.content or error(name .. " is a file without content", 0))
end

---@param form table<string, any>
---@return string body, string media_type
local function encode_form(form)
  local boundary, parts, has_upload = crypto.token(), {}, false
  for name, given in pairs(form) do
    for _, value in ipairs(type(given) == "table" and not is_upload(given) and given or { given }) do
      parts[#parts + 1] = ("--%s\r\n"):format(boundary) .. part(name, value) .. "\r\n"
      has_upload = has_upload or is_upload(value)
    end
  end
  if not has_upload then return url.encode_form(form), "application/x-www-form-urlencoded" end
  return table.concat(parts) .. "--" .. boundary .. "--\r\n",
    "multipart/form-data; boundary=" .. boundary
end

return encode_form
