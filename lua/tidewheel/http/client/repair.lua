--- Rewrites a response's head that the strict parser has refused, so that all later code sees only
--- well-formed fields. A head whose framing could be read in two ways is left to be refused again.
local wire = require "tidewheel.core.http_client"

local FRAMING = { ["content-length"] = true, ["transfer-encoding"] = true }

local function trim(text) return text:match("^.*[^ \t]", text:match "^[ \t]*()") or "" end

---The one length that every Content-Length field gives (RFC 9110 section 8.6), or nil.
---@param values string[]
local function agreed_length(values)
  local agreed
  for item in (table.concat(values, ",") .. ","):gmatch "([^,]*)," do
    local digits = trim(item):match "^%d+$"
    digits = digits and (digits:match "[1-9].*" or "0")
    if not digits or digits ~= (agreed or digits) then return nil end
    agreed = digits
  end
  return agreed
end

---@param head string
---@param answers_head boolean
---@return string? head
return function(head, answers_head)
  -- RFC 9112 sections 2.2 and 5.2, and RFC 9110 section 5.5.
  head = head:gsub("\r\n", "\n"):gsub("\n[ \t]+", " "):gsub("[\0-\8\11-\31\127]", " ")
  local version, status, fields = head:match "^(HTTP/1%.%d)[ \t]+(%d%d%d)%f[%D][^\n]*\n(.*)"
  if not version then return nil end
  local is_empty = answers_head or status < "200" or status == "204" or status == "304"

  local lines, lengths = { version .. " " .. status }, {}
  for line in fields:gmatch "[^\n]+" do
    local written, value = line:match "^([^:]*):(.*)"
    local name = trim(written or "")
    local lower = name:lower()
    if not FRAMING[lower] then
      if wire.is_token(name) then lines[#lines + 1] = name .. ":" .. value end
    elseif name ~= written then -- some parsers obey such a field, and some pass over it
      if not is_empty then return nil end
    elseif lower == "content-length" then
      lengths[#lengths + 1] = value
    elseif not is_empty and trim(value):lower() ~= "identity" then
      lines[#lines + 1] = line
    end
  end
  local length = agreed_length(lengths)
  if lengths[1] and not length and not is_empty then return nil end
  if length then lines[#lines + 1] = "content-length: " .. length end
  return table.concat(lines, "\r\n") .. "\r\n\r\n"
end
