--- A file gives the same messages however its reads are cut, an export of them gives the same
--- articles, and a date that was understood reads the same once it is written.
package.path = "lua/?.lua;lua/?/init.lua"

local gzip = {}
package.loaded["tidewheel.news.sources.gunzip"] = gzip
package.loaded["tidewheel"], package.loaded["tidewheel.core.system"] = {}, {} -- no loop is linked

local date = require "tidewheel.news.mail.date"
local file = require "tidewheel.news.sources.file"
local mbox = require "tidewheel.news.mail.mbox"
local message = require "tidewheel.news.mail.message"
local record = require "tidewheel.news.mail.record"

local FORMATS = { [0] = false, "mboxrd", "mboxo", "mboxcl", "mboxcl2", "message" }

---The messages of a file that comes `step` bytes at a time, and all that was said of it.
local function read(content, step, format, max_size)
  local at, texts, events = 1 - step, {}, {}
  local function next_piece()
    at = at + step
    return at <= #content and content:sub(at, at + step - 1) or nil
  end
  function gzip.open()
    return { read = next_piece, close = function() end }
  end

  local sink = { max_size = max_size }
  function sink.note(_, origin, reason) events[#events + 1] = origin .. reason end
  function sink.message(_, origin, text, size)
    texts[#texts + 1] = size <= max_size and text or nil
    events[#events + 1] = origin .. size .. (size <= max_size and text or "")
  end
  local ok, failure = pcall(file.read, nil, format or nil, sink)
  if not ok then events[#events + 1] = failure.message or error(failure, 0) end
  return texts, table.concat(events, "\0")
end

local function check_time(time)
  local is_writable = time and time >= 0 and time < date.utc(9999, 1, 1, 0, 0, 0)
  assert(not is_writable or date.parse(date.format(time)) == time, "a date changed")
end

local function check_export(records)
  local store, number = { text = function(_, _, n) return record.text(records[n]) end }, 0
  local function next_number()
    number = number + 1
    return records[number] and number
  end
  local pieces = {}
  for piece in mbox.pieces(store, "group", next_number) do
    pieces[#pieces + 1] = piece
  end
  local texts = read(table.concat(pieces), 1 << 20, "mboxrd", 1 << 20)
  assert(#texts == #records, "an export has another number of messages")
  for index, before in ipairs(records) do
    local after = assert(message.to_record(texts[index]))
    before.line_ends = before.line_ends:gsub("!$", "") -- an mbox must end the last line
    for key, value in pairs(before) do
      if after[key] ~= value then error(("%s: %q became %q"):format(key, value, after[key])) end
    end
  end
end

return function(step, mode, content)
  local format, max_size = FORMATS[mode % 8], mode < 224 and 4096 or 64
  local texts, events = read(content, #content + 1, format, max_size)
  assert(select(2, read(content, step + 1, format, max_size)) == events, "the cuts matter")

  local records = {}
  for _, text in ipairs(texts) do
    check_time(message.time(message.parse(text)))
    local new = message.to_record(text)
    assert(not new or new.fields:find "^[^\t\r\n]*\t[^\t\r\n]*\t[^\t\r\n]*\t<%g+>\t[^\t\r\n]*$")
    records[#records + 1] = new
  end
  check_time(date.parse(content))
  if records[1] then check_export(records) end
end
