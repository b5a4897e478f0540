--- What the archive gives as files: sources, attachments and mboxes.
local charsets = require "tidewheel.news.mail.charsets"
local gzip = require "tidewheel.http.middleware.gzip"
local mbox = require "tidewheel.news.mail.mbox"
local message = require "tidewheel.news.archive.message"
local spooled = require "tidewheel.news.spooled"
local url = require "tidewheel.http.message.url"
local version = require "tidewheel.news.archive.version"

local MAX_NAME = 200 -- characters
local THREAD_STEP = 256
local SAMPLE = 256 * 1024 -- of a large source, from which its charset is judged

local downloads = {}

---Three guards keep a sender's bytes from running as this site: the type, the disposition, and a
---policy that gives them no origin.
local function as_file(name, media_type)
  name = name:sub(not utf8.len(name) and -MAX_NAME or utf8.offset(name, -MAX_NAME) or 1)
  local disposition = [[attachment; filename="%s"; filename*=UTF-8''%s]] -- RFC 6266
  return {
    ["content-type"] = media_type,
    ["content-disposition"] = disposition:format(
      name:gsub("[^A-Za-z0-9._+-]", "_"),
      url.escape(name)
    ),
    ["content-security-policy"] = "sandbox; default-src 'none'",
  }
end

downloads.as_file = as_file

local function as_source(sample)
  return { ["content-type"] = "text/plain; charset=" .. charsets.of_source(sample) }
end

---@async
function downloads.raw(view)
  local text = spooled.text(view.store, view.group.name, view.number)
  if type(text) ~= "table" then return text and 200, as_source(text or ""), text end
  assert(text.file:seek("set", text.offset))
  local headers =
    as_source(text.head .. ((text.file:read(SAMPLE) or ""):match "^.*[\0-\127]" or ""))
  headers["content-length"] = #text.head + text.size
  return 200, headers, spooled.pieces(text)
end

---@async
function downloads.part(view, index)
  local found = message.load(view, view.number)
  local part = found and found.parts[tonumber(index)]
  if not (found and part) then return nil end
  local headers = as_file(part.name, "application/octet-stream")
  headers["content-length"] = part.size
  return 200, headers, part.content or spooled.range(found, part.offset, part.size)
end

---@param view tw.archive.View
---@param next_number fun(): integer?
local function as_mbox(view, name, next_number)
  local headers = as_file(name .. ".mbox.gz", "application/gzip")
  local status = version.check(view, headers)
  if status then return status, headers end
  return 200, headers, gzip.body(mbox.pieces(view.store, view.group.name, next_number))
end

function downloads.group(view)
  return as_mbox(view, view.group.name, mbox.numbers(view.store, view.group))
end

---Iterates over a thread's numbers. Each step asks by the last article that it saw, in case an
---earlier one is removed meanwhile.
---@param view tw.archive.View
---@return fun(): integer?
function downloads.thread_numbers(view)
  local group, numbers, index = view.group, {}, 0
  return function()
    if index == #numbers then
      local last = numbers[index]
      numbers = view.store:thread(group.name, last or view.number, last or 1, THREAD_STEP, 1)
      if not numbers[1] then error("an article was removed while its thread was being sent", 0) end
      index = last and 1 or 0
    end
    index = index + 1
    return numbers[index] and numbers[index] <= group.high and numbers[index] or nil
  end
end

function downloads.thread(view)
  return as_mbox(view, view.group.name .. "-" .. view.number, downloads.thread_numbers(view))
end

return downloads
