--- `tidewheel news import|export|groups|create|describe|drop|remove|copy|restore|verify|private`
local Article = require "tidewheel.news.mail.article"
local changes = require "tidewheel.news.sql.changes"
local disk = require "tidewheel.core.disk"
local kind_of = require "tidewheel.news.kind_of"
local news = require "tidewheel.news"

local EX_TEMPFAIL = 75 -- sysexits.h: a mail server keeps the message and tries again
local LOCK_TIMEOUT = 60000
local REMOVED_AT_ONCE = 500 -- articles, so that other writers get their turns
local FORMATS = { "mboxrd", "mboxo", "mboxcl", "mboxcl2", "message" }
local STATUSES = { open = "y", closed = "n", moderated = "m" }
local STATUS_NAMES = { y = "open", n = "closed", m = "moderated" }

---File names come from outside, and must not drive the terminal.
local function complain(text)
  local printable = text:gsub("%c", function(byte) return ("\\x%02X"):format(byte:byte()) end)
  io.stderr:write("tidewheel: ", printable, "\n")
end

local function defer(problem)
  complain(problem)
  return EX_TEMPFAIL
end

---A server upgrades a store in the background. A command does it first.
---@param store? tw.news.SqlStore
---@return tw.news.SqlStore? store, string? message, string? code
local function upgraded(store, ...)
  if not store then return nil, ... end
  local is_done, problem, code = store:finish_upgrade()
  if is_done then return store end
  store:close()
  return nil, problem, code
end

local function open(args, create)
  return upgraded(news.open(args.store, { create = create, lock_timeout = LOCK_TIMEOUT }))
end

local function check(value, problem) return value or error(problem, 0) end

---Checked before the store is opened, so that a slip of the hand leaves no empty store behind.
local function group_change(kind, args)
  local change = {
    kind = kind,
    group = args.group,
    description = args.description,
    status = STATUSES[args.posting],
  }
  local refusal = changes.check_group(change)
  if refusal then error(refusal.message, 0) end
  return change
end

local function change_group(kind, args)
  local change = group_change(kind, args)
  local store <close> = check(open(args, kind == "create"))
  local result = check(store.commit { change })[1]
  if result.code then error(result.message, 0) end
  return 0
end

local function summary(totals)
  local line = ("%d added, %d already there"):format(totals.added, totals.present)
  line = line .. (", %d skipped, %d failed"):format(totals.skipped, totals.failed)
  return totals.removed and ("%s, %d removed"):format(line, totals.removed) or line
end

---A mail server takes the status 0 to mean that its message is in the store. An empty mbox, or a
---folder of trashed mail, is no such message.
local function is_delivery(args, totals)
  local kind = args.path[1] ~= "-" and kind_of(args.path[1])
  return kind ~= "directory" and (kind ~= "file" or args.format == "message" or totals.skipped > 0)
end

---Neither checking a store nor restoring from it should leave it useless to an older release.
local function open_as_is(name)
  if news.is_url(name) then return open { store = name } end
  local sqlite = require "tidewheel.news.sql.sqlite"
  return upgraded(sqlite.open_as_is(name, { lock_timeout = LOCK_TIMEOUT }))
end

local function erase(store, rewrite)
  if store.erase then check(store.erase(rewrite)) end
end

---Whether a mail server may be handing over one message: through a pipe, or in a file.
local function may_be_delivery(args)
  local kind = args.path[1] == "-" and "other" or kind_of(args.path[1])
  return #args.path == 1 and (kind == "other" or kind == "file" and args.format == "message")
end

---Opens the store for an import. A delivery with a mistyped name must not publish a new group, so
---one message makes neither a group nor a store.
---@return tw.news.SqlStore store, boolean is_new # the group is, in a store that has others
local function open_target(args, may_create)
  local store, problem = open(args, may_create)
  local is_missing = store and not store:group(args.group)
  if store and (may_create or not is_missing) then
    return store, is_missing and store:groups("")[1] ~= nil
  end
  if store then
    store:close()
    problem = "there is no group " .. args.group
  end
  if is_missing or not (may_create or news.is_url(args.store) or kind_of(args.store)) then
    problem = problem .. " (a single message makes none: use `tidewheel news create`, or --create)"
  end
  error { message = problem, code = "no_target" }
end

---@type table<string, fun(args: table): integer>
local actions = {}

function actions.import(args)
  group_change("create", args)
  for _, path in ipairs(args.path) do
    if path ~= "-" then check(kind_of(path)) end
  end

  local import = require "tidewheel.news.import" -- loads SQLite, which a build may lack
  local on_terminal = disk.is_terminal(2)
  local clear_line = on_terminal and "\r\27[K" or ""
  local options = { format = args.format, max_size = args.max_size }
  function options.on_skip(origin, reason)
    io.stderr:write(clear_line)
    complain(origin .. ": " .. reason)
  end
  options.on_remark = options.on_skip
  function options.on_second_id(origin, message_id)
    options.on_skip(origin, "another text has its Message-ID, so it is kept as " .. message_id)
  end
  function options.on_progress(totals)
    if on_terminal then io.stderr:write(clear_line, args.group, ": ", summary(totals)) end
  end

  local store, is_new
  local _closer <close> = setmetatable(
    {},
    { __close = function() return store and store:close() end }
  )
  local function target(may_create)
    store, is_new = open_target(args, may_create)
    return store
  end
  if args.create or not may_be_delivery(args) then
    local ok, failure = pcall(target, true)
    if not ok then
      return defer((failure --[[@as table]]).message or failure)
    end
  end
  local totals, failure = import(store or target, args.group, args.path, options)
  io.stderr:write(clear_line)
  if not totals then return defer(failure) end
  print(args.group .. (is_new and " (a new group): " or ": ") .. summary(totals))
  if totals.removed then erase(store) end
  if totals.failed > 0 then return 1 end
  if totals.added + totals.present > 0 or not is_delivery(args, totals) then return 0 end
  complain "nothing was stored"
  return 1
end

function actions.export(args)
  local store <close> = check(open(args))
  check(require "tidewheel.news.export"(store, args.group, io.stdout))
  return 0
end

function actions.groups(args)
  local store <close> = check(open(args))
  local rows, width = { { "GROUP", "COUNT", "LOW", "HIGH", "POSTING", "DESCRIPTION" } }, #"GROUP"
  local groups = store:groups ""
  while groups[1] do
    for _, group in ipairs(groups) do
      local status = STATUS_NAMES[group.status]
      rows[#rows + 1] =
        { group.name, group.count, group.low, group.high, status, group.description }
      width = math.max(width, #group.name)
    end
    groups = store:groups(groups[#groups].name)
  end
  for _, row in ipairs(rows) do
    local name = row[1] .. (" "):rep(width - #row[1])
    print((("%s %8s %8s %8s  %-9s  %s"):format(name, table.unpack(row, 2)):gsub(" +$", "")))
  end
  return 0
end

function actions.create(args) return change_group("create", args) end

function actions.describe(args)
  if not (args.description or args.posting) then error("give a description or --posting", 0) end
  return change_group("describe", args)
end

function actions.drop(args)
  local store <close> = check(open(args))
  local change = { kind = "drop", group = args.group, force = args.force }
  repeat
    local result = check(store.commit { change })[1]
  until check(result.left, result.message) == 0
  erase(store)
  return 0
end

---The message-ids that an operator means: one with or without brackets, or those of GROUP:NUMBER or
---GROUP:FIRST-LAST. Nothing is assumed of a range's end, since a removal cannot be undone.
---@return string[]
local function resolve(store, name)
  local group, range = name:match "^([^:<@]+):([%d-]+)$"
  if not group then return { Article.is_message_id(name) and name or "<" .. name .. ">" } end
  local from, to = range:match "^(%d+)%-(%d+)$"
  local first, last = math.tointeger(from or range:match "^%d+$"), math.tointeger(to or range)
  if not (first and last and first <= last) then
    error(("%s is not a range: write GROUP:FIRST-LAST, the lower number first"):format(name), 0)
  end
  local ids = {}
  while first do
    local page
    page, first = store:ids(group, first, last)
    for message_id in page:gmatch "[^\r\n]+" do
      ids[#ids + 1] = message_id
    end
  end
  return ids
end

---@return boolean is_any_removed
local function remove_all(store, ids)
  local is_any_removed = false
  for start = 1, #ids, REMOVED_AT_ONCE do
    local list = {}
    for index = start, math.min(start + REMOVED_AT_ONCE - 1, #ids) do
      list[#list + 1] = { kind = "remove", message_id = ids[index] }
    end
    for index, result in ipairs(check(store.commit(list))) do
      is_any_removed = is_any_removed or result.xref ~= nil
      if result.xref then
        print(("removed %s from %s"):format(list[index].message_id, result.xref))
      end
      for _, other in ipairs(result.others or {}) do
        complain(("another text came with that id, and stays as %s"):format(other))
      end
    end
  end
  return is_any_removed
end

function actions.remove(args)
  local store <close> = check(open(args))
  local status, is_known, named = 0, false, {}
  for index, name in ipairs(args.article) do
    named[index] = resolve(store, name) -- all first, so that a mistake in one removes nothing
  end
  for index, ids in ipairs(named) do
    is_known = is_known or ids[1] and store:find(ids[1]) ~= nil
    if not remove_all(store, ids) then
      complain("there is no article " .. args.article[index])
      status = 1
    end
  end
  -- Also for an id that was removed before, since the wiping may have failed then.
  if is_known then erase(store, not args.quick) end
  return status
end

function actions.copy(args)
  local from <close> = check(open { store = args.from })
  local to <close> = check(open({ store = args.to }, true))
  local counts = check(require "tidewheel.news.sql.copy"(from, to))
  print(("copied %d articles in %d groups"):format(counts.articles, counts.groups))
  return 0
end

function actions.restore(args)
  local backup <close> = check(open_as_is(args.from))
  local restore = require "tidewheel.news.sql.restore"
  local done = check(restore(backup, args.store, { lock_timeout = LOCK_TIMEOUT }))
  if done.damaged then complain("the damaged file is kept as " .. done.damaged) end
  if done.may_reuse_numbers then
    complain "its article numbers could not be read, so those after the backup's will be used again"
  end
  print(("restored %d articles in %d groups"):format(done.articles, done.groups))
  return 0
end

function actions.verify(args)
  local store <close> = check(open_as_is(args.store))
  local found = check(require "tidewheel.news.sql.verify"(store, complain))
  if found.faults > 0 then error(("%s is damaged"):format(store.label), 0) end
  print(("%s is sound: %d articles in %d groups"):format(store.label, found.articles, found.groups))
  return 0
end

function actions.private(args)
  local store <close> = check(open(args))
  local is_found = false
  for _, guard in ipairs(store:guards()) do
    if not args.forget then
      print(("%s (%s): %s"):format(guard.config, guard.server, (guard.rules:gsub("\n", "; "))))
    elseif guard.config == args.forget then
      guard.rules, is_found = "", true
      check(store:save_guard(guard))
    end
  end
  if args.forget and not is_found then error("the store has no rules from " .. args.forget, 0) end
  return 0
end

local function parse_mebibytes(text)
  local count = math.tointeger(text:match "^%d%d?%d?$")
  if not count or count < 1 or count > 256 then return nil, "--max-size takes 1 to 256 (MiB)" end
  return count * 1024 * 1024
end

---@type tw.Command
return {
  summary = "Import, export and manage news articles.",

  declare = function(command)
    command:command_target "action"
    local function action(name, purpose, takes_group)
      local parser = command:command(name, purpose)
      parser:argument("store", "The store's file, or its postgresql:// URL.")
      if takes_group then parser:argument("group", "The newsgroup, such as lists.example.") end
      return parser
    end

    local import = action("import", "Add mail or news to a group.", true)
    local kinds =
      "An mbox, a message, a Maildir, a folder, a public-inbox, or - for standard input."
    import:argument("path", kinds):args "+"
    local default = "How files are laid out. By default mboxrd, or a message if it starts as one."
    import:option("--format", default):choices(FORMATS)
    import:flag("--create", "Make the store and the group even for a single piped message.")
    import:option("--max-size", "The largest message, in MiB (32)."):convert(parse_mebibytes)

    action("export", "Write a group to standard output as mboxrd.", true)
    action("groups", "List the groups.")
    for _, parser in ipairs {
      action("create", "Create a group, and the store if need be.", true),
      action("describe", "Change a group's description or posting status.", true),
    } do
      parser:argument("description", "One line, shown by newsreaders."):args "?"
      parser
        :option("--posting", "Whether it takes posts.")
        :choices { "open", "closed", "moderated" }
    end
    action("drop", "Delete a group. Its articles may be imported again.", true):flag(
      "--force",
      "Even if it has articles."
    )
    local remove = action("remove", "Remove articles from every group, for good.")
    remove:argument("article", "A message-id, GROUP:NUMBER or GROUP:FIRST-LAST."):args "+"
    remove:flag("--quick", "Do not rewrite an SQLite file, which may then keep traces of the text.")
    local copy = command:command("copy", "Copy a store to an empty one, with its article numbers.")
    copy:argument("from", "A store's file or URL.")
    copy:argument("to", "The file or URL of the new store.")
    action("restore", "Put a backup in the place of a store's articles. Servers may be running.")
      :option("--from", "The backup: a store's file or URL.")
      :count(1)
    action("verify", "Read a whole store, and report what is damaged.")
    action("private", "List the rules for reading that news servers have left for archives."):option(
      "--forget",
      "Drop those of a configuration that is no longer in use."
    )
  end,

  run = function(args) return actions[args.action](args) end,
}
