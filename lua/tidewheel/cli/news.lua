--- `tidewheel news import|export|groups|create|describe|drop|remove|copy`
local Article = require "tidewheel.news.article"
local changes = require "tidewheel.news.sql_changes"
local disk = require "tidewheel.core.disk"
local kind_of = require "tidewheel.news.kind_of"
local news = require "tidewheel.news"

local EX_TEMPFAIL = 75 -- sysexits.h: a mail server keeps the message and tries again
local LOCK_TIMEOUT = 60000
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

local function open(args, create)
  return news.open(args.store, { create = create, lock_timeout = LOCK_TIMEOUT })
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
  return line .. (", %d skipped, %d failed"):format(totals.skipped, totals.failed)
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
  local erase = on_terminal and "\r\27[K" or ""
  local options = { format = args.format, max_size = args.max_size }
  function options.on_skip(origin, reason)
    io.stderr:write(erase)
    complain(origin .. ": " .. reason)
  end
  function options.on_progress(totals)
    if on_terminal then io.stderr:write(erase, args.group, ": ", summary(totals)) end
  end

  local store <close>, problem = open(args, true)
  if not store then return defer(problem) end
  local is_new = not store:group(args.group) and store:groups("")[1] ~= nil
  local totals, failure = import(store, args.group, args.path, options)
  io.stderr:write(erase)
  if not totals then return defer(failure) end
  print(args.group .. (is_new and " (a new group): " or ": ") .. summary(totals))
  return totals.failed > 0 and 1 or 0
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
  return 0
end

---The message-id that an operator means: with or without brackets, or as GROUP:NUMBER.
local function resolve(store, name)
  local group, digits = name:match "^([^:<@]+):(%d+)$"
  local number = math.tointeger(digits)
  if number then return (store:article(group, number, "stat")) end
  return Article.is_message_id(name) and name or "<" .. name .. ">"
end

function actions.remove(args)
  local store <close> = check(open(args))
  local status = 0
  for _, name in ipairs(args.article) do
    local message_id = resolve(store, name)
    local result = message_id
      and check(store.commit { { kind = "remove", message_id = message_id } })[1]
    if result and result.xref then
      print(("removed %s from %s"):format(message_id, result.xref))
    else
      complain("there is no article " .. name)
      status = 1
    end
  end
  return status
end

function actions.copy(args)
  local from <close> = check(open { store = args.from })
  local to <close> = check(open({ store = args.to }, true))
  local counts = check(require "tidewheel.news.copy"(from, to))
  print(("copied %d articles in %d groups"):format(counts.articles, counts.groups))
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

    local import = action("import", "Add mail or news to a group, creating both as needed.", true)
    local kinds =
      "An mbox, a message, a Maildir, a folder, a public-inbox, or - for standard input."
    import:argument("path", kinds):args "+"
    local default = "How files are laid out. By default mboxrd, or a message if it starts as one."
    import:option("--format", default):choices(FORMATS)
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
    remove:argument("article", "A message-id, or GROUP:NUMBER."):args "+"
    local copy = command:command("copy", "Copy a store to an empty one, with its article numbers.")
    copy:argument("from", "A store's file or URL.")
    copy:argument("to", "The file or URL of the new store.")
  end,

  run = function(args) return actions[args.action](args) end,
}
