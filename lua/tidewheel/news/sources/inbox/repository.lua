--- One git repository of a public-inbox: see public-inbox-v1-format(5) and -v2-format(5).
local Input = require "tidewheel.news.sources.input"
local crypto = require "tidewheel.crypto"
local disk = require "tidewheel.core.disk"
local kind_of = require "tidewheel.news.kind_of"

local MAX_LINE = 4096

---@class tw.news.Repository
---@field path string
---@field source string # its name in a store
---@field tips string # the commit of each branch, with spaces between
local Repository = {}
Repository.__index = Repository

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
function Repository.find(path)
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

local function git(path, arguments)
  return Input.run(("git --git-dir=%s %s"):format(Input.quote(path), arguments))
end

local function read_line(input)
  local line = Input.text(MAX_LINE)
  return input:take_line(line) and table.concat(line):sub(1, -2) or nil
end

---Notes where the branches are now. Later commits are left for the next run.
---@param path string
---@return tw.news.Repository
function Repository.open(path)
  local output <close> = git(path, "rev-parse --absolute-git-dir --branches")
  local source, tips = crypto.sha256_hex(read_line(output) or ""):sub(1, 12), {}
  for tip in read_line, output do
    tips[#tips + 1] = tip
  end
  return setmetatable({ path = path, source = source, tips = table.concat(tips, " ") }, Repository)
end

---Whether the history has only grown since the branches were at `tips`.
---@param tips string
---@return boolean
function Repository:continues(tips)
  if tips == self.tips or tips == "" then return true end
  local question = "rev-list -n 1 %s --not %s 2>/dev/null || echo gone"
  local lost <close> = git(self.path, question:format(tips, self.tips))
  return read_line(lost) == nil
end

---Calls `add` or `delete` with the blob of each change after the commits `since`, oldest first.
---@param since string
---@param add fun(hash: string)
---@param delete fun(hash: string)
function Repository:replay(since, add, delete)
  if self.tips == "" then return end
  local command = "log --reverse --root --raw --no-abbrev --no-renames --format= %s --not %s --"
  local log <close> = git(self.path, command:format(self.tips, since))
  for line in read_line, log do
    local old, new, status, name = line:match "^:%d+ %d+ (%x+) (%x+) (%u)\t(%S+)"
    local in_v1 = name and name:find "^%x%x/%x+$"
    if (in_v1 or name == "m") and status ~= "D" then
      add(new)
    elseif in_v1 or (name == "d" and status ~= "D") then
      delete(in_v1 and old or new)
    end
  end
end

---@param list string # a file with a line for each blob: its hash, and perhaps a space and a number
---@param sink tw.news.Sink
---@return boolean is_whole
function Repository:read(list, sink)
  local command = "cat-file --buffer --batch='%(objectname) %(objectsize) %(rest)' <"
  local blobs <close>, is_whole = git(self.path, command .. Input.quote(list)), true
  for line in read_line, blobs do
    local hash, digits, number = line:match "^(%x*) ?(%d*) ?(%d*)"
    local origin, size = self.path .. ", blob " .. hash, math.tointeger(digits)
    local text = Input.text(sink.max_size)
    if size and blobs:take(size, text) and blobs:take(#"\n") then
      local blob = { source = self.source, hash = hash, number = math.tointeger(number) }
      sink:message(origin, table.concat(text), size, blob)
    else
      sink:fail(origin, "git cannot read it")
      is_whole = false
    end
  end
  return is_whole
end

return Repository
