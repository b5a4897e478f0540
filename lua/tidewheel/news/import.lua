--- Imports mail or news into a group, a batch at a time.
--- A batch is parsed before the store's lock is taken, which leaves other writers their turns.
local line_ends = require "tidewheel.news.mail.line_ends"
local message = require "tidewheel.news.mail.message"
local sources = require "tidewheel.news.sources"

local MAX_SIZE = 32 * 1024 * 1024
local BATCH_BYTES = 4 * 1024 * 1024
local BATCH_MESSAGES = 4096

---@class tw.news.Totals
---@field added integer
---@field present integer # already in the group
---@field skipped integer # rightly left out: trashed, or removed from the store
---@field failed integer # messages and files that could not be taken

---@class tw.news.ImportOptions
---@field format? string # an mbox variant, or "message"
---@field max_size? integer # of a message, in bytes
---@field on_skip? fun(origin: string, reason: string)
---@field on_second_id? fun(origin: string, message_id: string) # of another text under a known id
---@field on_progress? fun(totals: tw.news.Totals) # called at most once a second

---@class tw.news.Import: tw.news.Sink
---@field store tw.news.SqlStore
---@field group string
---@field options tw.news.ImportOptions
---@field totals tw.news.Totals
---@field batch tw.news.Change[]
---@field origins string[]
---@field batch_bytes integer
---@field shown_at? integer
local Import = {}
Import.__index = Import

function Import:report(total, origin, reason)
  self.totals[total] = self.totals[total] + 1
  if self.options.on_skip then self.options.on_skip(origin, reason) end
end

function Import:note(origin, reason) self:report("skipped", origin, reason) end

function Import:fail(origin, reason) self:report("failed", origin, reason) end

function Import:progress()
  if not self.options.on_progress or self.shown_at == os.time() then return end
  self.shown_at = os.time()
  self.options.on_progress(self.totals)
end

---A source's failure costs only the rest of that source. The store's has a code, and ends the run.
function Import:attempt(origin, read, ...)
  local ok, failure = pcall(read, ...)
  if ok then return end
  if type(failure) ~= "table" or failure.code then error(failure, 0) end
  self:fail(failure.origin or origin, failure.message .. "; nothing further was read from it")
end

function Import:flush()
  if not self.batch[1] then return end
  local results, problem, code = self.store.commit(self.batch)
  if not results then error { message = problem, code = code } end
  for index, result in ipairs(results) do
    if not result.code then
      self.totals.added = self.totals.added + 1
      local tell = result.second_id and self.options.on_second_id
      if tell then tell(self.origins[index], result.second_id) end
    elseif result.code == "duplicate" then
      self.totals.present = self.totals.present + 1
    elseif result.code == "no_group" then -- it has been dropped meanwhile
      error(result)
    else
      self:note(self.origins[index], result.message)
    end
  end
  self.batch, self.origins, self.batch_bytes = {}, {}, 0
  self:progress()
end

function Import:message(origin, text, size)
  if size > self.max_size then
    local reason = "its %d bytes are over the limit of %d (--max-size)"
    return self:fail(origin, reason:format(size, self.max_size))
  end
  if not text:find "%S" then return end
  local record, problem = message.to_record(line_ends.clean(text))
  if not record then
    return self:fail(origin, problem --[[@as string]])
  end
  if message.is_bookkeeping(record.head) then
    return self:note(origin, "it is a mail program's record of the mailbox")
  end

  local count = #self.batch + 1
  self.batch[count] = { kind = "import", record = record, group = self.group }
  self.origins[count], self.batch_bytes = origin, self.batch_bytes + size
  if self.batch_bytes >= BATCH_BYTES or count >= BATCH_MESSAGES then self:flush() end
end

function Import:run(paths)
  if not self.store:group(self.group) then
    local results, problem, code = self.store.commit { { kind = "create", group = self.group } }
    if not results then error { message = problem, code = code } end
    if results[1].code == "bad_group" then error(results[1]) end
  end
  for _, path in ipairs(paths) do
    local origin = path == "-" and "standard input" or path
    self:attempt(origin, sources.read, path, self.options.format, self)
  end
  self:flush()
end

---Blocks until it is done. It can be stopped at any point and run again.
---@param store tw.news.SqlStore
---@param group string # is created if need be
---@param paths string[]
---@param options? tw.news.ImportOptions
---@return tw.news.Totals? totals, string? message, string? code
return function(store, group, paths, options)
  options = options or {}
  local import = setmetatable({
    store = store,
    group = group,
    options = options,
    forbidden = store.files,
    max_size = options.max_size or MAX_SIZE,
    totals = { added = 0, present = 0, skipped = 0, failed = 0 },
    batch = {},
    origins = {},
    batch_bytes = 0,
  }, Import)
  local ok, failure = pcall(import.run, import, paths)
  if ok then return import.totals end
  if type(failure) ~= "table" then error(failure, 0) end
  return nil, failure.message, failure.code
end
