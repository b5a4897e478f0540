--- The corpus, imported by each news server's own means into a folder of its own.
local corpus = require "benchmarks.corpus"
local files = require "benchmarks.files"
local process = require "benchmarks.process"

local PATIENCE = 600

-- public-inbox at its fastest: version 2, and one process for the one core.
local INBOX_IMPORT = [[
use PublicInbox::Config; use PublicInbox::InboxWritable; use PublicInbox::MboxReader;
my $inbox = PublicInbox::InboxWritable->new(PublicInbox::Config->new->lookup_name($ARGV[1]));
my $importer = $inbox->importer(0);
open my $mbox, "<", $ARGV[0] or die "$ARGV[0]: $!";
my $added = 0;
PublicInbox::MboxReader->mboxrd($mbox, sub { $added++ if $importer->add($_[0]) });
$importer->done;
print "$added added\n";
]]

---@class bench.Archive
---@field folder string # removed when the archive is closed
---@field path string # Tidewheel's store, or public-inbox's PI_CONFIG
---@field cpu_seconds number # that the import took, its child processes included
---@field seconds number

local archives = {}

local mbox
local function corpus_file()
  if not mbox then
    mbox = files.SCRATCH .. "/corpus.mbox"
    corpus.write(mbox, 1, corpus.COUNT)
  end
  return mbox
end

local function remove(archive) process.run({ "rm", "-r", archive.folder }, PATIENCE) end

---@return bench.Archive
local function new_archive(file)
  local folder = process.run({ "mktemp", "-d", "-p", files.SCRATCH }, PATIENCE):match "[^\n]+"
  return setmetatable({ folder = folder, path = folder .. "/" .. file }, { __close = remove })
end

local function timed_import(archive, command, environment)
  local timed = { "LC_ALL=C", "bash", "-c", 'TIMEFORMAT="took %R %U %S"; time "$@"', "import" }
  table.move(command, 1, #command, #timed + 1, timed)
  local child <close> = process.spawn(process.SERVER_CORE, timed, environment)
  local output = child:finish(PATIENCE)
  if tonumber(output:match "(%d+) added") ~= corpus.COUNT then child:fail "lost messages" end
  local real, user, system = output:match "took (%S+) (%S+) (%S+)"
  archive.seconds, archive.cpu_seconds = tonumber(real), tonumber(user) + tonumber(system)
  return archive
end

---@return bench.Archive
function archives.tidewheel()
  local archive = new_archive "news.db"
  local command = { "build/tidewheel", "news", "import", archive.path, corpus.GROUP, corpus_file() }
  return timed_import(archive, command)
end

---Imports the corpus's next 10,000 messages into a store that has the first `count`.
---@param path string
---@param count integer
---@return bench.Archive
function archives.extend(path, count)
  local archive = new_archive "more.mbox"
  corpus.write(archive.path, count + 1, count + corpus.COUNT)
  local command = { "build/tidewheel", "news", "import", path, corpus.GROUP, archive.path }
  return timed_import(archive, command)
end

---The path of a store with at least a million articles, and their number. It is kept between runs.
---@return string path, integer count
function archives.million()
  local path = process.run({ "realpath", "build/million.db" }, PATIENCE):match "[^\n]+"
  local listing = [[test ! -e "$0" || build/tidewheel news groups "$0"]]
  local count = tonumber(process.run({ "sh", "-c", listing, path }, PATIENCE):match "%s(%d+)%s")
    or 0
  while count < 1000000 do
    local _ <close> = archives.extend(path, count)
    count = count + corpus.COUNT
  end
  -- The smaller store that it is compared with is in the page cache, so this one should be too.
  process.run({ "sh", "-c", 'cat "$0" >/dev/null', path }, PATIENCE)
  return path, count
end

local function public_inbox(level)
  local archive = new_archive "config"
  local environment = { "PI_CONFIG=" .. archive.path, "HOME=" .. archive.folder }
  -- stylua: ignore
  process.run({
    "public-inbox-init", "-V2", "--indexlevel=" .. level, "--newsgroup=" .. corpus.GROUP,
    corpus.GROUP, archive.folder .. "/inbox", "http://lists.example.org/bench", corpus.ADDRESS,
  }, PATIENCE, environment)
  return timed_import(
    archive,
    { "perl", "-e", INBOX_IMPORT, corpus_file(), corpus.GROUP },
    environment
  )
end

---@return bench.Archive
function archives.public_inbox() return public_inbox "basic" end

---With the search index that finds phrases, as ours does.
---@return bench.Archive
function archives.indexed_inbox() return public_inbox "full" end

---@return bench.Contender
function archives.importer(name, import)
  local runner = setmetatable({ import = import }, { __close = function() end })
  return { name = name, start = function() return runner end }
end

---@type bench.Measure
archives.IMPORT_COST = {
  unit = "us",
  once = true,
  warm_up = function() end,
  sample = function(runner)
    local archive <close> = runner.import()
    local count = corpus.COUNT
    return { cost = archive.cpu_seconds * 1e6 / count, rate = count / archive.seconds }
  end,
}

return archives
