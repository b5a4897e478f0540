--- A file or a program's output, read in chunks. A failed read raises { message }.
local gunzip = require "tidewheel.news.sources.gunzip"
local kind_of = require "tidewheel.news.kind_of"

local CHUNK = 64 * 1024
local UNPACKERS =
  { gzip = "^\31\139", bzip2 = "^BZh%d1AY", xz = "^\xFD7zXZ", zstd = "^%(\xB5\x2F\xFD" }

---Pieces of one message. Past its limit it only counts them.
---@class tw.news.Text
---@field size integer
---@field limit integer
---@field tail string # the last three bytes
---@field [integer] string

---@class tw.news.Input
---@field buffer string
---@field position integer # of the first unread byte
---@field private passed? integer # bytes that came before the buffer
---@field private file? tw.news.Gunzipped|file*
---@field private program? string
local Input = {}
Input.__index = Input

---@param word string
---@return string # for the shell
function Input.quote(word) return "'" .. word:gsub("'", [['\'']]) .. "'" end

---Reads a shell command's output. Its end is a failure unless the command succeeds.
---@param command string
---@return tw.news.Input
function Input.run(command)
  local file, problem = io.popen(command)
  if not file then error { message = problem } end
  return setmetatable(
    { buffer = "", position = 1, file = file, program = command:match "%S+" },
    Input
  )
end

---The program that unpacks what is ahead, if that is compressed.
local function unpacker(input)
  local start = input:peek(8)
  for program, magic in pairs(UNPACKERS) do
    if start:find(magic) then return program end
  end
end

---Opens a file, unpacking it if it is compressed.
---@param path? string # standard input without one
---@return tw.news.Input
function Input.open(path)
  local file, problem = gunzip.open(path)
  if not file then error { message = tostring(problem):match ".*: (.*)" or problem } end
  local input = setmetatable({ buffer = "", position = 1, file = file }, Input)
  local outer, inner = "gzip", unpacker(input)
  if inner and not file.is_gzipped then
    input:close()
    if not path or kind_of(path) ~= "file" then
      error { message = ("it is compressed: pipe it through `%s -d`"):format(inner) }
    end
    input = Input.run(("%s -dc <%s"):format(inner, Input.quote(path)))
    outer, inner = inner, unpacker(input)
  end
  if not inner then return input end
  input:close()
  local cause = outer == "gzip" and inner == "gzip" and "gzipped twice"
    or ("compressed twice, by %s and then %s"):format(inner, outer)
  error { message = ("it is %s: unpack it with `%s -d`, and import that"):format(cause, outer) }
end

---@return boolean? succeeded
function Input:close()
  local file = self.file
  self.file = nil
  return file and file:close()
end
Input.__close = Input.close

---@return integer # the bytes that have been taken
function Input:offset() return (self.passed or 0) + self.position - 1 end

---Buffers `count` unread bytes, or all that are left. Returns how many there are.
---@param count integer
---@return integer
function Input:fill(count)
  while self.file and #self.buffer - self.position + 1 < count do
    local chunk, problem = self.file:read(CHUNK)
    if problem then error { message = problem } end
    if chunk then
      self.passed = self:offset()
      self.buffer, self.position = self.buffer:sub(self.position) .. chunk, 1
    elseif not self:close() and self.program then
      error { message = self.program .. " failed" }
    end
  end
  return #self.buffer - self.position + 1
end

---@param count integer
---@return string
function Input:peek(count)
  self:fill(count)
  return self.buffer:sub(self.position, self.position + count - 1)
end

---@param limit integer
---@return tw.news.Text
function Input.text(limit) return { size = 0, limit = limit, tail = "" } end

---Moves `count` bytes to `text`, or drops them. Returns false if the input ends first.
---@param count integer
---@param text? tw.news.Text
---@return boolean
function Input:take(count, text)
  while count > 0 do
    local size = math.min(count, self:fill(1))
    if size == 0 then return false end
    if text then
      local piece = self.buffer:sub(self.position, self.position + size - 1)
      text.size, text.tail = text.size + size, (text.tail .. piece:sub(-3)):sub(-3)
      if text.size <= text.limit then text[#text + 1] = piece end
    end
    self.position, count = self.position + size, count - size
  end
  return true
end

---Moves lines to `text`, or drops them, until the next begins with `prefix`. Takes at least one.
---Returns false, having taken everything, if there is no such line.
---@param prefix string
---@param text? tw.news.Text
---@return boolean
function Input:take_until(prefix, text)
  local marker = "\n" .. prefix
  while true do
    local available = self:fill(#marker)
    local found = self.buffer:find(marker, self.position, true)
    if found then return self:take(found - self.position + 1, text) end
    if available < #marker then return not self:take(available, text) end
    self:take(available - #prefix, text) -- what is left may be the start of a marker
  end
end

---Takes one line, or what is left.
---@param text? tw.news.Text
---@return boolean complete
function Input:take_line(text) return self:take_until("", text) end

return Input
