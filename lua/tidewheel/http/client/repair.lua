--- Rewrites a response's head that the strict parser has refused, so that all later code sees only
--- well-formed fields. A head whose framing could be read in two ways is left to be refused again.
local wire = require "tidewheel.core.http_client"

local function trim(text) return text:match("^.*[^ \t]", text:match "^[ \t]*()") or "" end

---The items of every field of one name, in lower case.
---@param values string[]
---@return fun(): string?
local function items(values)
  local next_item = (table.concat(values, ",") .. ","):lower():gmatch "([^,]*),"
  return function()
    local item = values[1] and next_item()
    return item and trim(item)
  end
end

---The line for the one length that every Content-Length gives (RFC 9110 section 8.6).
---@return string? line # empty if there is no such field
local function length_line(values)
  local agreed
  for item in items(values) do
    local digits = item:find "^%d+$" and (item:match "[1-9].*" or "0")
    if not digits or digits ~= (agreed or digits) then return nil end
    agreed = digits
  end
  return agreed and "content-length: " .. agreed .. "\r\n" or ""
end

---Some proxies say "chunked" a second time, though they send the chunks as they got them.
---@return string? line # empty if the body is not in chunks
local function coding_line(values)
  local line = ""
  for item in items(values) do
    if item ~= "chunked" and item ~= "identity" then return nil end
    if item == "chunked" then line = "transfer-encoding: chunked\r\n" end
  end
  return line
end

---@param head string
---@param answers_head boolean
---@return string? head
local function repair(head, answers_head)
  -- RFC 9112 sections 2.2 and 5.2, and RFC 9110 section 5.5.
  head = head:gsub("\r\n", "\n"):gsub("\n[ \t]+", " "):gsub("[\0-\8\11-\31\127]", " ")
  local version, status, fields = head:match "^(HTTP/1%.%d)[ \t]+(%d%d%d)%f[%D][^\n]*\n(.*)"
  if not version then return nil end
  local is_empty = answers_head or status < "200" or status == "204" or status == "304"

  local lines = { version .. " " .. status }
  local framing = { ["content-length"] = {}, ["transfer-encoding"] = {} }
  for line in fields:gmatch "[^\n]+" do
    local written, value = line:match "^([^:]*):(.*)"
    local name = trim(written or "")
    local values = framing[name:lower()]
    if values then
      -- Some parsers obey a name with blanks around it, and some pass over it.
      values[#values + 1] = name == written and value or "ambiguous"
    elseif wire.is_token(name) then
      lines[#lines + 1] = name .. ":" .. value
    end
  end
  local length = length_line(framing["content-length"]) or is_empty and ""
  local coding = is_empty and "" or coding_line(framing["transfer-encoding"])
  if not (length and coding) then return nil end
  return table.concat(lines, "\r\n") .. "\r\n" .. length .. coding .. "\r\n"
end

return repair
