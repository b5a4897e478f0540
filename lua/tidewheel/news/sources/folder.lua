--- The files of a Maildir or a plain folder, oldest first.
local Input = require "tidewheel.news.sources.input"
local disk = require "tidewheel.core.disk"
local file = require "tidewheel.news.sources.file"
local kind_of = require "tidewheel.news.kind_of"
local message = require "tidewheel.news.mail.message"
local sqlite = require "tidewheel.core.sqlite"

local HEAD_SEARCH = 64 * 1024
local FILES_PER_PAGE = 1024

local folder = {}

---@param path string
---@return boolean
function folder.is_maildir(path)
  return kind_of(path .. "/cur") == "directory" or kind_of(path .. "/new") == "directory"
end

---Why a file in a Maildir is left out, if it is.
local function maildir_objection(name)
  if not name:find(":", 1, true) then return nil end
  local flags = name:match "^[^:]*:2,(%a*)$"
  if not flags then return "its name is not a Maildir message's" end
  return flags:find "T" and "it is marked as trashed" or nil
end

local function first_date(path)
  local input <close> = Input.open(path)
  file.skip_preamble(input)
  return message.time(message.parse(input:peek(HEAD_SEARCH)))
end

---Puts a folder's files in the table. A file that cannot be read is reported when its turn comes.
---@param sink tw.news.Sink
local function list(db, path, is_maildir, sink)
  local listed, names, state, first, closer = pcall(disk.list, path)
  if not listed then error { message = tostring(names):match ".*: (.*)" } end
  for name in names, state, first, closer do
    local child = path .. "/" .. name
    local objection = is_maildir and maildir_objection(name)
    local kind, identity = kind_of(child)
    if kind == "directory" then objection = "it is a folder: name it to import it" end
    if kind == "other" then objection = "it is not a regular file" end
    if name == "table_of_contents" and kind_of(path .. "/mbox") then
      objection = "it is Apple Mail's index of the mbox"
    end
    if objection then
      sink:note(child, objection)
    elseif not sink.forbidden[identity] then
      local readable, time = pcall(first_date, child)
      local delivered = is_maildir and math.tointeger(name:match "^(%d+)%.")
      time = readable and time or delivered or math.maxinteger
      db:row("INSERT INTO found VALUES (?1, ?2)", time, child)
      sink:progress()
    end
  end
end

---@param path string
---@param format? string # of the files in a plain folder
---@param sink tw.news.Sink
function folder.read(path, format, sink)
  local db <close> = sqlite.open("", true) -- sorts on disk, however many files there are
  db:script "CREATE TABLE found (time, path); BEGIN"
  if folder.is_maildir(path) then
    format = "message"
    for _, part in ipairs { path .. "/new", path .. "/cur" } do
      if kind_of(part) then list(db, part, true, sink) end
    end
  else
    list(db, path, false, sink)
  end
  -- Going by length first puts 9 before 10.
  db:script "CREATE TABLE sorted AS SELECT path FROM found ORDER BY time, length(path), path"

  for done = 0, db:row "SELECT count(*) FROM found", FILES_PER_PAGE do
    local sql = "SELECT path FROM sorted WHERE rowid > ?1 ORDER BY rowid LIMIT ?2"
    for _, row in ipairs(db:rows(sql, done, FILES_PER_PAGE)) do
      if kind_of(row.path) then
        sink:attempt(row.path, file.read, row.path, format, sink)
      else
        sink:note(row.path, "it has gone")
      end
    end
  end
end

return folder
