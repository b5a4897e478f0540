--- Imports mail or news into a group, a batch at a time.
--- A batch is parsed before the store's lock is taken, which leaves other writers their turns.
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
---@field removed? integer # if a public-inbox has deleted any that it gave the group

---@class tw.news.ImportOptions
---@field format? string # an mbox variant, or "message"
---@field max_size? integer # of a message, in bytes
---@field on_skip? fun(origin: string, reason: string)
---@field on_second_id? fun(origin: string, message_id: string) # of another text under a known id
---@field on_remark? fun(origin: string, text: string) # of a source as a whole
---@field on_progress? fun(totals: tw.news.Totals) # called at most once a second

---Is told whether the input has several messages. Raises { message, code } on failure.
---@alias tw.news.Opener fun(has_several: boolean): tw.news.SqlStore

---@class tw.news.Import: tw.news.Sink
---@field store tw.news.SqlStore
---@field open? tw.news.Opener # until there is a store
---@field count integer # of the messages that have been read
---@field is_renumbered? true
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

function Import:remark(origin, text)
  if self.options.on_remark then self.options.on_remark(origin, text) end
end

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

---Counts what the store has made of one change.
---@param change tw.news.Change
---@param result tw.news.Result
function Import:settle(origin, change, result)
  local totals = self.totals
  if result.code == "no_group" then error(result) end -- it has been dropped meanwhile
  if change.kind ~= "import" then
    if result.xref then totals.removed = (totals.removed or 0) + 1 end
    return
  end
  if not result.code then
    totals.added = totals.added + 1
    local tell = result.second_id and self.options.on_second_id
    if tell then tell(origin, result.second_id) end
  elseif result.code == "duplicate" then
    totals.present = totals.present + 1
  else
    return self:note(origin, result.message)
  end
  local wanted = change.blob and change.blob.number
  if wanted and wanted ~= result.number and not self.is_renumbered then
    self.is_renumbered = true
    local text = "it is number %d in the inbox but %d here, and others may differ too"
    self:remark(origin, text:format(wanted, result.number) .. " (a new group keeps them all)")
  end
end

function Import:commit(list)
  local results, problem, code = self.store.commit(list)
  return results or error { message = problem, code = code }
end

function Import:prepare()
  if self.open then
    self.store, self.open = self.open(self.count > 1), nil
  end
  if self.store:group(self.group) then return end
  local result = self:commit({ { kind = "create", group = self.group } })[1]
  if result.code == "bad_group" then error(result) end
end

function Import:flush()
  if self.open then self:prepare() end
  if not self.batch[1] then return end
  for index, result in ipairs(self:commit(self.batch)) do
    self:settle(self.origins[index], self.batch[index], result)
  end
  self.batch, self.origins, self.batch_bytes = {}, {}, 0
  self:progress()
end

---A full batch goes only when more follows, so the first knows whether it is the whole input.
---@param change tw.news.Change
function Import:queue(change, origin, size)
  if self.batch_bytes >= BATCH_BYTES or #self.batch >= BATCH_MESSAGES then self:flush() end
  local index = #self.batch + 1
  change.group = self.group
  self.batch[index], self.origins[index] = change, origin
  self.batch_bytes = self.batch_bytes + (size or 0)
end

function Import:position(source) return self.store:position(self.group, source) end

function Import:blobs(source)
  local page, index = { { hash = "" } }, 1
  return function()
    if index == #page then
      page, index = self.store:blobs(self.group, source, page[index].hash), 0
    end
    index = index + 1
    return page[index] and page[index].hash
  end
end

function Import:withdraw(hash) self:queue { kind = "withdraw", hash = hash } end

function Import:mark(positions, high)
  self:queue { kind = "mark", positions = positions, high = high }
end

function Import:message(origin, text, size, blob)
  if size > self.max_size then
    local reason = "its %d bytes are over the limit of %d (--max-size)"
    return self:fail(origin, reason:format(size, self.max_size))
  end
  if not text:find "%S" then return end
  self.count = self.count + 1
  local record, problem = message.receive(text)
  if not record then
    return self:fail(origin, problem --[[@as string]])
  end
  if message.is_bookkeeping(record.head) then
    return self:note(origin, "it is a mail program's record of the mailbox")
  end
  self:queue({ kind = "import", record = record, blob = blob }, origin, size)
end

function Import:run(paths)
  if not self.open then self:prepare() end
  for _, path in ipairs(paths) do
    local origin = path == "-" and "standard input" or path
    self:attempt(origin, sources.read, path, self.options.format, self)
  end
  self:flush()
end

---Blocks until it is done. It can be stopped at any point and run again.
---@param store tw.news.SqlStore|tw.news.Opener # the latter only for a pipe or a file
---@param group string # is created if need be
---@param paths string[]
---@param options? tw.news.ImportOptions
---@return tw.news.Totals? totals, string? message, string? code
local function import_into(store, group, paths, options)
  options = options or {}
  local open = type(store) == "function" and store or nil
  local import = setmetatable({
    store = not open and store or nil,
    open = open,
    group = group,
    options = options,
    forbidden = open and {} or store.files,
    count = 0,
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

return import_into
