--- Fields of many articles at once (RFC 3977 section 8), and the older forms (RFC 2980).
local access = require "tidewheel.nntp.access"
local arguments = require "tidewheel.nntp.arguments"
local choice = require "tidewheel.nntp.choice"
local pages = require "tidewheel.nntp.pages"
local tw = require "tidewheel"
local wildmat = require "tidewheel.core.wildmat"

local OVERVIEW = "224 Overview follows"
local OLD_FIELDS = "221 Fields follow"
local BAD_FIELD = "501 That is not a field name"
local METADATA = { [":bytes"] = true, [":lines"] = true }
local OLD_METADATA = { bytes = ":bytes", lines = ":lines" }

---@type table<string, tw.nntp.Command>
local commands = {}

---Answers with a line for each article chosen.
---@async
---@param conn tw.Nntp
---@param status string
---@param method "overview"|"header"
---@param which? string
---@param field? string
---@param is_old? boolean # then an empty range is no error, and a message-id stands for itself
local function list(conn, status, method, which, field, is_old)
  local missing, group, first, last, by_id = choice.resolve(conn, which, arguments.range)
  if not (group and first and last) then return missing end
  local store = access.store(conn)
  local text, rest = pages.of_range(store, store[method], group, first, last, field)
  if text == "" and not rest and not (is_old and missing == choice.NO_NUMBER) then
    return missing
  end
  if by_id then text = (is_old and field and which or "0") .. text:match "^%d+(.*)" end
  return status, text, rest
end

local function is_field(name) return name:find "^:?[!-9;-~]+$" end

commands["OVER [range|message-id]"] = function(conn, which)
  return list(conn, OVERVIEW, "overview", which)
end

commands["XOVER [range]"] = function(conn, which)
  return list(conn, OVERVIEW, "overview", which, nil, true)
end

commands["HDR field [range|message-id]"] = function(conn, field, which)
  if not is_field(field) then return BAD_FIELD end
  if field:find "^:" and not METADATA[field:lower()] then return "503 That item is not kept" end
  return list(conn, "225 Fields follow", "header", which, field)
end

---Older clients know the two counts only as fields.
---@async
---@param conn tw.Nntp
local function list_old_field(conn, field, which)
  if not is_field(field) then return BAD_FIELD end
  return list(conn, OLD_FIELDS, "header", which, OLD_METADATA[field:lower()] or field, true)
end

commands["XHDR field [range|message-id]"] = list_old_field

commands["XROVER [range]"] = function(conn, which)
  return list(conn, OVERVIEW, "header", which, "references", true)
end

commands["XPAT field range|message-id pattern..."] = function(conn, field, which, words)
  local pattern = words:gsub("[ \t]+", " "):gsub(" $", "")

  ---A pattern can be made to take long, so others get their turns within a page.
  ---@async
  local function matching(page)
    local lines, at = {}, 1
    while page and at <= #page do
      local value, stop = page:find(" ", at, true) + 1, page:find("\r", at, true)
      if stop > value and wildmat.match_one(pattern, page:sub(value, stop - 1)) then
        lines[#lines + 1] = page:sub(at, stop + 1)
      end
      at = stop + #"\r\n"
      tw.pace()
    end
    return page and table.concat(lines)
  end

  local status, text, rest = list_old_field(conn, field, which)
  ---@async
  local function rest_matching() return matching(rest and rest()) end
  return status, matching(text), rest and rest_matching
end

commands["LIST OVERVIEW.FMT"] = function()
  return "215 The overview's fields follow",
    "Subject:\r\nFrom:\r\nDate:\r\nMessage-ID:\r\nReferences:\r\n:bytes\r\n:lines\r\nXref:full\r\n"
end

commands["LIST HEADERS [form]"] = function(_, form)
  form = (form or "RANGE"):upper()
  if form ~= "MSGID" and form ~= "RANGE" then return "501 The form is MSGID or RANGE" end
  return "215 HDR serves any field, and these", ":\r\n:bytes\r\n:lines\r\n"
end

return commands
