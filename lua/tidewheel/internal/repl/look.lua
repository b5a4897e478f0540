--- What a worker holds, as rows: connections, fibers, timers and failures. Times are in ms.
local columns = require "tidewheel.internal.columns"
local core = require "tidewheel.core"
local dump = require "tidewheel.internal.fiber.dump"
local failures = require "tidewheel.internal.repl.failures"
local listing = require "tidewheel.internal.repl.listing"
local probe = require "tidewheel.core.probe"
local process = require "tidewheel.core.process"
local show = require "tidewheel.internal.repl.show"
local supervisor = require "tidewheel.internal.system.supervisor"

local look = {}

local ms, size = columns.ms, columns.size

local function text(heading, field) return { heading, field, left = true } end

local CONNECTIONS = {
  { "ID", "id" },
  text("PEER", "peer"),
  text("PROTOCOL", "protocol"),
  { "TLS", "tls", function(on) return on and "yes" or "no" end, left = true },
  { "AGE", "age", ms },
  { "IDLE", "idle", ms },
  { "BUFFERED", "buffered", size },
  { "SPOOLED", "spooled", size },
  { "UNSENT", "unsent", size },
  { "FIBER", "fiber" },
  text("WAIT", "wait"),
  unshown = { "unread" },
}

---A connection gets its number when it is first listed. Unlike a descriptor's, none is used twice.
local ids, connections = setmetatable({}, { __mode = "k" }), setmetatable({}, { __mode = "v" })
local last_id = 0

---@param conn tw.Connection
---@return integer
function look.id_of(conn)
  if not ids[conn] then
    last_id = last_id + 1
    ids[conn], connections[last_id] = last_id, conn
  end
  return ids[conn]
end

---The WebSocket that a connection carries. Its handler's fiber outlives the connection for a
---moment, and so is not among the connection's own.
---@param conn any
---@return tw.WebSocket?
function look.websocket(conn)
  return core.is_connection(conn)
      and debug.getmetatable(conn).__name == "websocket"
      and conn["tw.websocket"]
    or nil
end

local function show_handler(row, ws)
  local info = ws and ws["tw.fiber"] and core.inspect(ws["tw.fiber"])
  if not info then return end
  row.fiber, row.wait =
    ws["tw.fiber"].id, info.state == "stopped" and "breakpoint" or info.wait or row.wait
end

local Row = { __flat = true }

function Row.__index(row, key) return key == "conn" and connections[row.id] or nil end

---@async
---@param query? tw.Query
function look.connections(query)
  local rows = {}
  core.now()
  for i, object in ipairs(core.objects()) do
    local row = probe.connection(object)
    if row then
      row.id = look.id_of(object)
      if row.protocol == "websocket" then show_handler(row, look.websocket(object)) end
      rows[#rows + 1] = setmetatable(row, Row)
    end
    if i % 8 == 0 then core.pace() end
  end
  return listing.new(CONNECTIONS, rows, query)
end

---@async
---@param which integer|tw.Connection|{ id: integer } # a number from the list, or one of its rows
---@return tw.Connection
function look.connection(which)
  if core.is_connection(which) then
    return which --[[@as tw.Connection]]
  end
  local id = type(which) == "table" and which.id or which
  if math.type(id) and id > last_id then look.connections() end
  local conn = connections[id]
  if conn and probe.connection(conn) then return conn end
  error(("there is no connection %s"):format(show.brief(id)), 0)
end

---@param which integer|tw.Fiber|{ id: integer }
---@return tw.Fiber
function look.fiber(which)
  local id = (type(which) == "table" or type(which) == "userdata") and which.id or which
  return dump.find(id) or error(("there is no fiber %s"):format(show.brief(id)), 0)
end

local OUR_FOLDER = debug.getinfo(1, "S").source:match "^@(.*)internal/repl/look%.lua$"
local SITE = (require("tidewheel.core.daemon").real_path "." or "") .. "/"

---Tidewheel's own files go by their place in the package, and those of the site by theirs in it.
---@param place string # a file's name, and anything after it
---@return string
function look.shorten(place)
  if place:sub(1, #OUR_FOLDER) == OUR_FOLDER or place:find "^%.%.%..*/tidewheel/" then
    return place:match ".*/(tidewheel/.*)"
  end
  return place:sub(1, #SITE) == SITE and place:sub(#SITE + 1) or place
end

---@async
---@return table<integer, tw.Connection> # by the id of the handler's fiber
function look.websockets_served()
  local served = {}
  for _, object in ipairs(core.objects()) do
    local ws = look.websocket(object)
    if ws and ws["tw.fiber"] then served[ws["tw.fiber"].id] = ws["tw.conn"] end
    core.pace()
  end
  return served
end

---Makes a function that gives a fiber's place, its start, and the rest of what `dump.locate` does.
---Most fibers share these with many others, so each text is made once.
local function locator()
  local places, starts = {}, {}
  return function(fiber)
    local file, line, started, wait, parent, owner = dump.locate(fiber)
    if started and not starts[started] then starts[started] = look.shorten(started) end
    if not (file and line) then return nil, starts[started], wait, parent, owner end
    local lines = places[file] or {}
    places[file], lines[line] = lines, lines[line] or look.shorten(file .. ":" .. line)
    return lines[line], starts[started], wait, parent, owner
  end
end

---Calls `visit(row)` for each fiber but the caller.
---@async
local function each_fiber(visit)
  local served, locate, own = look.websockets_served(), locator(), core.current()
  dump.each(function(fiber)
    local at, started, wait, parent, owner = locate(fiber)
    if not wait or fiber == own then return end
    local id = fiber.id
    owner = owner or served[id]
    local connection = core.is_connection(owner) and look.id_of(owner) or nil
    visit {
      id = id,
      parent = parent,
      wait = wait,
      at = at,
      started = started,
      connection = connection,
    }
  end)
end

---@async
local function fiber_rows()
  local rows = {}
  each_fiber(function(row) rows[#rows + 1] = row end)
  return rows
end

local FIBER_COLUMNS = {
  text("WAIT", "wait"),
  { "CONNECTION", "connection" },
  text("AT", "at"),
  text("STARTED", "started"),
}
local FIBERS = { unshown = { "parent" }, { "ID", "id" }, table.unpack(FIBER_COLUMNS) }
local TREE = { text("ID", "branch"), table.unpack(FIBER_COLUMNS) }
local MAX_INDENT = 12

---Each fiber comes under the one that spawned it, if that still lives.
---@async
local function as_tree(rows)
  local alive, first_child, next_sibling, ordered = {}, {}, {}, {}
  for _, row in ipairs(rows) do
    row.depth = alive[row.parent] and alive[row.parent].depth + 1 or 0
    alive[row.id] = row
    core.pace()
  end
  for i = #rows, 1, -1 do
    local parent = alive[rows[i].parent] and rows[i].parent or 0
    next_sibling[rows[i].id], first_child[parent] = first_child[parent], rows[i]
    core.pace()
  end
  local stack = { first_child[0] }
  while stack[1] do
    local row = table.remove(stack)
    row.branch = ("  "):rep(math.min(row.depth, MAX_INDENT)) .. row.id
    ordered[#ordered + 1] = row
    stack[#stack + 1] = next_sibling[row.id]
    stack[#stack + 1] = first_child[row.id]
    core.pace()
  end
  return ordered
end

---A tree, unless it is filtered or sorted.
---@async
---@param query? tw.Query
function look.fibers(query)
  if query and (query.where or query.by) then return listing.new(FIBERS, fiber_rows(), query) end
  return listing.new(TREE, as_tree(fiber_rows()), query)
end

local ORIGINS = {
  { "COUNT", "count" },
  { "OLDEST", "oldest" },
  text("STARTED", "started"),
  text("WAIT", "wait"),
  text("AT", "at"),
}

---Fibers, grouped by where they started and where they are now; the largest group first.
---@async
---@param query? tw.Query
function look.origins(query)
  local groups, rows = {}, {}
  each_fiber(function(row)
    local key = ("%s %s %s"):format(row.started, row.wait, row.at)
    if not groups[key] then
      groups[key] = { count = 0, oldest = row.id, started = row.started, wait = row.wait }
      groups[key].at, rows[#rows + 1] = row.at, groups[key]
    end
    groups[key].count = groups[key].count + 1
  end)
  return listing.new(ORIGINS, listing.new(ORIGINS, rows, { by = "count" }), query)
end

local TIMERS =
  { { "DUE", "due", ms }, text("KIND", "kind"), { "FIBER", "fiber" }, text("AT", "at") }

---The sleeps and deadlines of fibers, the soonest first.
---@async
---@param query? tw.Query
function look.timers(query)
  local rows, locate = {}, locator()
  dump.each(function(fiber)
    for _, row in ipairs(probe.timers(fiber)) do
      row.fiber, row.at = fiber.id, (locate(fiber))
      rows[#rows + 1] = row
    end
  end)
  return listing.new(TIMERS, listing.new(TIMERS, rows, { by = "-due" }), query)
end

local function first_line(message) return show.escape(message:match("[^\n]*"):sub(1, 120)) end

local FAILURES = {
  { "ID", "id" },
  text("TIME", "time"),
  text("CONNECTION", "connection"),
  { "MESSAGE", "message", first_line, left = true },
  unshown = { "during", "traceback" },
}

---@async
---@param query? tw.Query
function look.errors(query)
  return listing.new(FAILURES, table.move(failures.recent, 1, #failures.recent, 1, {}), query)
end

local Failure = {}

---@param failure tw.Failure
function Failure.__view(failure)
  local lines = { failure.message }
  lines[2] = ("at %s%s%s"):format(
    failure.time,
    failure.connection and ", on " .. failure.connection or "",
    failure.during and ", in " .. failure.during or ""
  )
  for i, frame in ipairs(failure.frames) do
    lines[#lines + 1] = ("#%d %s:%d in %s"):format(i, frame.file, frame.line, frame.name)
    for _, variable in ipairs(frame.locals) do
      lines[#lines + 1] = ("    %s = %s"):format(variable.name, variable.value)
    end
  end
  if not failure.frames[1] then lines[#lines + 1] = failure.traceback end
  return table.concat(lines, "\n")
end

---@param id? integer # the latest by default
function look.error(id)
  for i = #failures.recent, 1, -1 do
    local failure = failures.recent[i]
    if failure.id == (id or failure.id) then return setmetatable(failure, Failure) end
  end
  error(id and ("there is no error %s"):format(id) or "there has been no error", 0)
end

local STATUS = {
  { "PID", "pid" },
  { "CONNECTIONS", "connections" },
  { "FIBERS", "fibers" },
  { "TIMERS", "timers" },
  { "DESCRIPTORS", "descriptors" },
  { "LUA", "lua_bytes", size },
  { "BUFFERS", "buffer_bytes", size },
  { "SPOOL", "spool_bytes", size },
  columns.WORKERS[#columns.WORKERS],
}

---@async
local function view_status(status) return listing.draw(STATUS, { status }) end

function look.status()
  local status = (supervisor.status or core.stats)() --[[@as table]]
  status.pid, status.descriptors = process.id(), probe.descriptors()
  status.lua_bytes = math.floor(collectgarbage "count" * 1024)
  return setmetatable(status, { __view = view_status })
end

return look
