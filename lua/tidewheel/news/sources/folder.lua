--- The files of a Maildir or a plain folder, and of the folders in it, oldest first.
local Input = require "tidewheel.news.sources.input"
local disk = require "tidewheel.core.disk"
local file = require "tidewheel.news.sources.file"
local inbox = require "tidewheel.news.sources.inbox"
local kind_of = require "tidewheel.news.kind_of"
local message = require "tidewheel.news.mail.message"
local sqlite = require "tidewheel.core.sqlite"

local HEAD_SEARCH = 64 * 1024
local FILES_PER_PAGE = 1024

local folder = {}

---A copy may have lost its empty folders. But a lone `new` among files is only a subfolder.
local function is_maildir(path)
  if kind_of(path .. "/cur") == "directory" then return true end
  if kind_of(path .. "/new") ~= "directory" then return false end
  if kind_of(path .. "/tmp") == "directory" then return true end
  for name in disk.list(path) do
    if name ~= "new" and not name:find "^dovecot" then return false end
  end
  return true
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

---Puts a file in the table. One that cannot be read is reported when its turn comes.
---@param sink tw.news.Sink
local function add_file(db, path, name, in_maildir, sink)
  local child = path .. "/" .. name
  local kind, identity = kind_of(child)
  local objection = in_maildir and maildir_objection(name)
  if kind == "other" then objection = "it is not a regular file" end
  if name == "table_of_contents" and kind_of(path .. "/mbox") then
    objection = "it is Apple Mail's index of the mbox"
  end
  if objection then return sink:note(child, objection) end
  if sink.forbidden[identity] then return end
  local readable, time = pcall(first_date, child)
  local delivered = in_maildir and math.tointeger(name:match "^(%d+)%.")
  time = readable and time or delivered or math.maxinteger
  db:row("INSERT INTO found VALUES (?1, ?2, ?3)", time, child, in_maildir and "message" or nil)
  sink:progress()
end

---Puts the files beneath a folder in the table. A link that leads back to a folder adds nothing.
---@param in_maildir boolean # it is a Maildir's `new` or `cur`
---@param sink tw.news.Sink
local function list(db, path, in_maildir, sink)
  local _, identity = kind_of(path)
  if not db:row("INSERT OR IGNORE INTO visited VALUES (?1) RETURNING 1", identity) then return end
  local listed, names, state, first, closer = pcall(disk.list, path)
  if not listed then error { message = tostring(names):match ".*: (.*)" } end
  local is_top = not in_maildir and is_maildir(path) -- whose own files are a mail program's
  for name in names, state, first, closer do
    local child = path .. "/" .. name
    if kind_of(child) ~= "directory" then
      if not is_top then add_file(db, path, name, in_maildir, sink) end
    elseif inbox.repositories(child) then
      sink:note(child, "it is a public-inbox or a git repository: name it to import it")
    elseif not (is_top and name == "tmp") then
      sink:attempt(child, list, db, child, is_top and (name == "new" or name == "cur"), sink)
    end
  end
end

---@param path string
---@param format? string # of the files in a plain folder
---@param sink tw.news.Sink
function folder.read(path, format, sink)
  local db <close> = sqlite.open("", true) -- sorts on disk, however many files there are
  db:script "CREATE TABLE found (time, path, format); CREATE TABLE visited (id UNIQUE); BEGIN"
  list(db, path, false, sink)
  -- Going by length first puts 9 before 10.
  db:script "CREATE TABLE sorted AS SELECT * FROM found ORDER BY time, length(path), path"

  for done = 0, db:row "SELECT count(*) FROM found", FILES_PER_PAGE do
    local sql = "SELECT * FROM sorted WHERE rowid > ?1 ORDER BY rowid LIMIT ?2"
    for _, row in ipairs(db:rows(sql, done, FILES_PER_PAGE)) do
      if kind_of(row.path) then
        sink:attempt(row.path, file.read, row.path, row.format or format, sink)
      else
        sink:note(row.path, "it has gone")
      end
    end
  end
end

return folder
