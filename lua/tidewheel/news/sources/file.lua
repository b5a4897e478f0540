--- The messages in one file: an mbox in any of its four variants, or a single message.
local Input = require "tidewheel.news.sources.input"
local message = require "tidewheel.news.mail.message"

local MAX_SEPARATOR = 512
local MAX_HEAD_SEARCH = 64 * 1024
local TAR_MAGIC_AT = 258
local ASCTIME = " %a%a%a +%d%d? +%d%d?:%d%d[:%d]* [%w +-]-%d%d%d%d%f[%D]"

---What a line loses its first ">" for.
local QUOTED = { mboxrd = "\n>(>*From )", mboxo = "\n>(From )", mboxcl = "\n>(From )" }

local file = {}

---Whether a message's head starts `offset` bytes on.
local function head_follows(input, offset)
  input:fill(offset + MAX_HEAD_SEARCH)
  local buffer, start = input.buffer, input.position + offset
  if not buffer:find("^[!-9;-~]+:", start) then return false end
  return message.is_head(buffer:sub(start, buffer:find("\n\r?\n", start) or -1))
end

---Whether the line ahead, which begins with "From ", starts a message, or is only unquoted prose.
---@param input tw.news.Input
---@param text tw.news.Text # what came before it
local function at_separator(input, text)
  local line, after = input:peek(2 * MAX_SEPARATOR):match "^([^\n]*\n?)(.*)"
  if #line > MAX_SEPARATOR then return false end
  if line:find(ASCTIME) then
    if after:find "^[!-9;-~]+[ \t]*:" or after:find "^>?From " then return true end
    if after:find "^%s*$" or after:find "^[\r\n]+From " then return true end -- a blank message
  end
  -- Other writers spell the date another way, or leave it out.
  local after_blank = text.size == 0 or text.tail:find "\n\r?\n$"
  local shaped = line:find("^%S*%s*$", line:match "^From +()") or line:find "%d:%d%d"
  return after_blank and shaped and head_follows(input, #line)
end

---Takes text up to the next separator. Returns false if the input ends instead.
local function take_until_separator(input, text)
  if input:peek(#"From ") == "From " and at_separator(input, text) then return true end
  while input:take_until("From ", text) do
    if at_separator(input, text) then return true end
  end
  return false
end

local function skip_blank_lines(input)
  while true do
    local blank = input:peek(MAX_SEPARATOR):match "^%s*\n"
    if not blank then return end
    input:take(#blank)
  end
end

---The blank line at the end of a message belongs to the mbox.
local function read_delimited(input, text)
  local more = take_until_separator(input, text)
  return more, #(text.tail:match "\n(\r?\n)$" or "")
end

---@param sink tw.news.Sink
local function read_counted(input, text, sink, origin)
  while input:take_line(text) and not text.tail:find "\n\r?\n$" do
    if text.size > text.limit then break end
  end
  local length, count = message.parse(table.concat(text)):get "Content-Length"
  if count ~= 1 or not length or not length:find "^%d+$" or #length > 15 then
    error { message = "it needs one numeric Content-Length (is this an mboxrd?)", origin = origin }
  end
  if
    not input:take(math.tointeger(length) --[[@as integer]], text)
  then
    error { message = "the file ends before its Content-Length does", origin = origin }
  end

  skip_blank_lines(input)
  local stray = Input.text(0)
  local more = take_until_separator(input, stray)
  if more and stray.size > 0 then
    error { message = "its Content-Length does not reach the next message", origin = origin }
  end
  if stray.size > 0 then sink:note(origin, ("%d stray bytes follow it"):format(stray.size)) end
  return more, 0
end

---@param sink tw.news.Sink
local function read_mbox(input, name, format, sink)
  local read = format:find "^mboxcl" and read_counted or read_delimited
  local index, more = 0, true
  while more do
    index = index + 1
    local origin = ("%s, message %d at byte %d"):format(name, index, input:offset())
    local text = Input.text(sink.max_size + #"\r\n")
    if input:peek(#"From ") == "From " then input:take_line() end
    local padding
    more, padding = read(input, text, sink, origin)
    local size = text.size - padding
    local whole = size <= sink.max_size and table.concat(text):sub(1, size) or ""
    if read == read_delimited and whole:find("^[^\n]", -1) then whole = whole .. "\n" end
    if QUOTED[format] and whole:find(">From ", 1, true) then
      whole = whole:gsub(QUOTED[format], "\n%1")
    end
    sink:message(origin, whole, size)
  end
end

---Skips what editors put at the start of a file, and refuses what would be misread.
---@param input tw.news.Input
function file.skip_preamble(input)
  if input:peek(3) == "\xEF\xBB\xBF" then input:take(3) end
  skip_blank_lines(input)
  local start = input:peek(MAX_SEPARATOR)
  if start:find "^\xFF\xFE" or start:find "^\xFE\xFF" or start:find "^%a\0%a\0" then
    error { message = "it is in UTF-16: convert it with `iconv -f utf-16 -t utf-8`" }
  elseif
    start:find "^PK\3\4"
    or start:find("ustar[ \0]", TAR_MAGIC_AT) == TAR_MAGIC_AT and start:find "\0"
  then
    error { message = "it is a zip or tar archive: unpack it first" }
  elseif start:find "^[ -~]+\r[^\r\n]" and not start:find "\n" then
    error { message = "its lines end in CR alone: convert it with `tr '\\r' '\\n'`" }
  end
end

---@param path? string # standard input without one
---@param format? string # an mbox variant or "message"; otherwise the first line decides
---@param sink tw.news.Sink
function file.read(path, format, sink)
  local name = path or "standard input"
  local input <close> = Input.open(path)
  file.skip_preamble(input)
  format = format or head_follows(input, 0) and "message" or "mboxrd"
  if format ~= "message" then return read_mbox(input, name, format, sink) end

  local text = Input.text(sink.max_size)
  input:take(math.maxinteger, text)
  sink:message(name, table.concat(text), text.size)
end

return file
