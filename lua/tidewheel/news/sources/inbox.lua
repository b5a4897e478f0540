--- public-inbox repositories, read through git: see public-inbox-v1-format(5) and -v2-format(5).
local Input = require "tidewheel.news.sources.input"
local disk = require "tidewheel.core.disk"
local kind_of = require "tidewheel.news.kind_of"
local sqlite = require "tidewheel.core.sqlite"

local MAX_LINE = 4096
local PAGE_BYTES = 64 * 1024

local inbox = {}

local function is_bare(path)
  return kind_of(path .. "/HEAD") == "file" and kind_of(path .. "/objects") == "directory"
end

---A clone with a work tree, as against a folder of mail that happens to be kept in git.
local function is_checkout(path)
  if not is_bare(path .. "/.git") then return false end
  for name in disk.list(path) do
    local bucket = name:find "^%x%x$" and kind_of(path .. "/" .. name) == "directory"
    if not (bucket or name == "m" or name == "d" or name == "ssoma.index") then return false end
  end
  return true
end

---The git directories of an inbox, oldest first; nil if the folder is no inbox.
---@param path string
---@return string[]?
function inbox.repositories(path)
  if is_bare(path) then return { path } end
  if is_checkout(path) then return { path .. "/.git" } end
  if kind_of(path .. "/git") ~= "directory" then return nil end
  local epochs = {}
  for name in disk.list(path .. "/git") do
    epochs[#epochs + 1] = math.tointeger(name:match "^(%d+)%.git$")
  end
  table.sort(epochs)
  for index, epoch in ipairs(epochs) do
    epochs[index] = ("%s/git/%d.git"):format(path, epoch)
  end
  return epochs[1] and epochs
end

local function git(repository, arguments)
  return Input.run(("git --git-dir=%s %s"):format(Input.quote(repository), arguments))
end

local function read_line(input)
  local line = Input.text(MAX_LINE)
  return input:take_line(line) and table.concat(line) or nil
end

---Replays a repository's history into the table, so that what its keeper deleted stays out.
local function list_blobs(db, repository, epoch)
  local log <close> =
    git(repository, "log --branches --reverse --root --raw --no-abbrev --no-renames --format=")
  for line in read_line, log do
    local old, new, status, name = line:match "^:%d+ %d+ (%x+) (%x+) (%u)\t(%S+)"
    local in_v1 = name and name:find "^%x%x/%x+$"
    if (in_v1 or name == "m") and status ~= "D" then
      db:row("INSERT OR IGNORE INTO blobs VALUES (?1, ?2)", new, epoch)
    elseif in_v1 or (name == "d" and status ~= "D") then
      db:row("DELETE FROM blobs WHERE id = ?1", in_v1 and old or new)
    end
  end
end

---Writes one repository's blob ids to a temporary file, which is removed when the result closes.
local function write_ids(db, epoch)
  local path = os.tmpname()
  local ids = setmetatable({ path = path }, {
    __close = function() os.remove(path) end,
  })
  local out <close> = assert(io.open(path, "w"))
  local sql = "SELECT rowid, id FROM blobs WHERE rowid >= ?1 AND epoch = ?2 ORDER BY rowid"
  local row = 0
  while row do
    local text, next_row = db:page("$2\n", PAGE_BYTES, sql, row, epoch)
    assert(out:write(text))
    row = next_row
  end
  assert(out:flush())
  return ids
end

---@param sink tw.news.Sink
local function read_blobs(repository, ids_path, sink)
  local blobs <close> = git(repository, "cat-file --batch <" .. Input.quote(ids_path))
  for line in read_line, blobs do
    local origin = repository .. ", blob " .. line:match "%x*"
    local size = math.tointeger(line:match " blob (%d+)")
    local text = Input.text(sink.max_size)
    if size and blobs:take(size, text) and blobs:take(#"\n") then
      sink:message(origin, table.concat(text), size)
    else
      sink:fail(origin, "git cannot read it")
    end
  end
end

---@param repositories string[]
---@param sink tw.news.Sink
function inbox.read(repositories, sink)
  local db <close> = sqlite.open("", true)
  db:script "CREATE TABLE blobs (id UNIQUE, epoch); BEGIN"
  for epoch, repository in ipairs(repositories) do
    list_blobs(db, repository, epoch)
  end
  for epoch, repository in ipairs(repositories) do
    local ids <close> = write_ids(db, epoch)
    read_blobs(repository, ids.path, sink)
  end
end

return inbox
