--- The prompt's commands. Each is given the rest of its line, and returns a value to be shown.
local Line = require "tidewheel.internal.repl.line"
local core = require "tidewheel.core"
local listing = require "tidewheel.internal.repl.listing"
local look = require "tidewheel.internal.repl.look"
local memory = require "tidewheel.internal.repl.memory"
local profile = require "tidewheel.internal.repl.profile"
local reload = require "tidewheel.internal.repl.reload"
local spelling = require "tidewheel.schema.spelling"
local stack = require "tidewheel.internal.repl.stack"
local units = require "tidewheel.schema.units"
local watch = require "tidewheel.internal.repl.watch"

local commands = {}

---@class tw.PromptCommand
---@field name string
---@field usage string
---@field summary string
---@field run? async fun(session: tw.Session, rest: string): ... # none if it is the client's

---@type tw.PromptCommand[]
commands.list = {}

---An argument that `usage` has outside brackets must be given.
local function command(usage, summary, run)
  local entry = { name = usage:match "^%a+", usage = usage, summary = summary, run = run }
  if run and usage:find "^%a+ %u" then
    function entry.run(session, rest)
      if rest == "" then error("the form is :" .. usage, 0) end
      return run(session, rest)
    end
  end
  table.insert(commands.list, entry)
end

---@return integer
local function number_in(text)
  return math.tointeger(tonumber(text)) or error(("a number is expected, not '%s'"):format(text), 0)
end

---Numbers are a worker's own, so the same one means different things in two of them.
---@param session tw.Session
---@return integer
local function id_in(session, text)
  if session.broadcast then error("a number belongs to one worker: choose it with :worker", 0) end
  return number_in(text)
end

local function optional_id(session, text) return text ~= "" and id_in(session, text) or nil end

---Reads what the lists show, such as 5s and 64KiB. Lua has no such numerals.
local function with_units(source)
  return (
    source:gsub(
      "([<>=]%s*)(%d[%d.]*%a+)",
      function(before, amount)
        return before .. (units.duration(amount) or units.size(amount) or amount)
      end
    )
  )
end

local function compile_condition(source, env)
  local test, problem = load("return " .. source, "=where", "t", env)
  test = test or load("return " .. with_units(source), "=where", "t", env)
  return test or error(problem .. ' (a condition is Lua: idle > 5s and protocol == "http")', 0)
end

---A name that is neither a field nor a variable is a slip, which would else just match nothing.
---@param session tw.Session
local function filter(session, source)
  local row, fields
  local function index(_, name)
    if name == "row" then return row end
    if fields[name] or row[name] ~= nil then return row[name] end
    local value = session.env[name]
    if value == nil then listing.refuse_field(name, fields) end
    return value
  end
  local test = compile_condition(source, setmetatable({}, { __index = index }))
  return function(...)
    row, fields = ...
    return test()
  end
end

---@return tw.Query
local function query_in(session, text)
  local query, rest = {}, " " .. text
  for _ = 1, 2 do
    rest = rest:gsub("%s+limit%s+(%d+)$", function(count)
      query.limit = math.tointeger(tonumber(count))
      return ""
    end)
    rest = rest:gsub("%s+by%s+(%-?[%w_]+)$", function(field)
      query.by = field
      return ""
    end)
  end
  local condition = rest:match "^%s*where%s+(.+)"
  if not condition and rest:find "%S" then
    error("a query is [where CONDITION] [by FIELD] [limit COUNT]", 0)
  end
  query.where = condition and filter(session, condition)
  return query
end

local function lister(name, summary, list)
  ---@async
  local function run(session, rest) return (list or look[name])(query_in(session, rest)) end
  command(name .. " [QUERY]", summary, run)
end

---With all workers chosen, what concerns a stopped fiber is for those that have one.
---@param session tw.Session
local function is_for_others(session) return session.broadcast and not session.debugger.stop end

command("status", "What this worker holds, and its loop's lag", look.status)
lister("connections", "Each connection, and what it waits for")
lister("fibers", "Fibers, as a tree")
lister("origins", "Fibers, counted by where they started and where they wait")
lister("memory", "The variables that hold the Lua heap, the largest first", memory)
lister("timers", "Sleeps and timeouts, the soonest first")
lister("errors", "The latest errors in handlers")

command(
  "error [ID]",
  "One of them, with its stack and locals",
  function(session, rest) return look.error(optional_id(session, rest)) end
)

command(
  "stack [FIBER]",
  "A fiber's stack and locals; lines then run in its frame",
  function(session, rest)
    if rest == "" and is_for_others(session) then return end
    if rest ~= "" then session:select(look.fiber(id_in(session, rest)), 1) end
    return stack.copy(session:frames(session:selected_fiber()))
  end
)

command(
  "frame [N|off]",
  "Choose a frame of that stack; show its source and variables",
  function(session, rest)
    if rest == "off" then
      session:select()
      return
    end
    if is_for_others(session) then return end
    local fiber = session:selected_fiber()
    local number = rest ~= "" and number_in(rest) or session.selected.number
    return stack.frame(session:select(fiber, number) or error("the fiber has no frames", 0), number)
  end
)

local BREAKPOINTS = {
  { "ID", "id" },
  { "FILE", "file", look.shorten, left = true },
  { "LINE", "line" },
  { "HITS", "hits" },
  { "CONDITION", "condition", left = true },
}

---@async
command(
  "break [FILE:LINE [if CONDITION]]",
  "Set a breakpoint, or list them",
  function(session, rest)
    local debugger = session.debugger
    local list = table.move(debugger.breakpoints, 1, #debugger.breakpoints, 1, {})
    if rest == "" then return listing.new(BREAKPOINTS, list) end
    local file, line, after = rest:match "^(.-):(%d%d?%d?%d?%d?%d?)%f[%s\0]%s*(.*)$"
    local condition = file and after:match "^if%f[%W]%s*(.+)"
    if not file or (after ~= "" and not condition) then
      error("a breakpoint is FILE:LINE [if CONDITION]", 0)
    end
    return listing.new(
      BREAKPOINTS,
      { debugger:add(file, tonumber(line), { condition = condition }) }
    )
  end
)

command(
  "delete [ID]",
  "Remove a breakpoint, or all",
  function(session, rest) session.debugger:delete(optional_id(session, rest)) end
)

command("catch [off]", "Stop at errors that no handler catches", function(session, rest)
  if rest ~= "" and rest ~= "off" then error("the form is :catch [off]", 0) end
  session.debugger:catch(rest == "")
end)

---@async
command("wait", "Wait until a fiber has stopped; for scripts", function(session)
  if not session.debugger:can_stop() then error("there is no breakpoint", 0) end
  session:await_stop()
  if session.debugger.stop then session.rpc:post "stopped" end
end)

local function stepper(how, summary)
  ---@async
  command(how, summary, function(session)
    if is_for_others(session) then return end
    local stop = session.debugger.stop
    if stop and session.inspector then
      session.inspector:on_continue(stop)
      return session.inspector:resume(stop.fiber.id, how)
    end
    if session.debugger:advance(how) then return session:await_stop() end
    session:select()
    session:say(("fiber %d has ended"):format(stop.fiber.id), "notice")
  end)
end

stepper("step", "Run the stopped fiber to its next line, into calls")
stepper("next", "The same, over calls")
stepper("finish", "Run it until its function has returned")

command("continue", "Let it go on", function(session)
  if not is_for_others(session) then session:continue() end
end)

command("cancel FIBER", "Cancel a fiber", function(session, rest)
  local fiber, stop = look.fiber(id_in(session, rest)), session.debugger.stop
  local innermost = session:frames(fiber)[1]
  if innermost and innermost.ours and not core.inspect(fiber).owner then
    local text = "fiber %d is Tidewheel's own, and the worker may end without it"
      .. " (repl.fiber(%d):cancel() insists)"
    error(text:format(fiber.id, fiber.id), 0)
  end
  fiber:cancel()
  if stop and stop.fiber == fiber then session:continue() end
end)

---@async
command(
  "close CONNECTION",
  "Close a connection at once, and cancel its fibers",
  function(session, rest) look.connection(id_in(session, rest)):abort() end
)

---@async
command(
  "write CONNECTION STRING",
  'Write to it; a Lua expression, such as "hello\\r\\n"',
  function(session, rest)
    local id, source = rest:match "^(%S*)%s*(.*)$"
    local conn = look.connection(id_in(session, id))
    local call, mistake = Line.compile(source, session.env, {})
    local text = (call or error(mistake, 0))()
    if type(text) ~= "string" then
      error('what to write is a Lua string, such as "hello\\r\\n"', 0)
    end
    local written, problem = conn:write(text)
    if not written then error(problem, 0) end
  end
)

---@async
command(
  "reload MODULE [+KEEP] [-RESET]",
  "Load a module or a handler's file again",
  function(_, rest)
    local name, others = rest:match "^(%S*)(.*)$"
    local choices = {}
    others = others:gsub("%s([+-])([%w_]+)", function(sign, variable)
      choices[variable] = sign == "+"
      return ""
    end)
    if others ~= "" then error("the form is :reload MODULE [+KEEP] [-RESET]", 0) end
    return reload(name, choices)
  end
)

---@async
command(
  "tap CONNECTION",
  "Show its traffic, after decryption",
  function(session, rest) watch.tap(session, look.connection(id_in(session, rest))) end
)

command(
  "untap [CONNECTION]",
  "End a tap, or all",
  function(session, rest) watch.untap(session, optional_id(session, rest)) end
)

command(
  "log [LEVEL|off]",
  "Follow the log, from info up by default",
  function(session, rest) watch.log(session, rest ~= "" and rest or "info") end
)

---@async
command("profile [DURATION]", "Sample the processor, for 5s by default", function(_, rest)
  local length = not tonumber(rest) and units.duration(rest ~= "" and rest or "5s")
  return profile.take(length or error("a duration has a unit, as in 500ms or 10s", 0))
end)

command("save FILE", "Write the last value as JSON, or a profile as folded stacks")
command("workers", "List the workers")
command("worker NUMBER|PID|all", "Choose where lines run")
command("quit", "Leave; so does Ctrl-D")

local HELP = [[
Any other line is Lua. It may wait; Ctrl-C stops it. `_` is the last value, `tw` is Tidewheel, and
`repl` has the lists as functions, with repl.connection(id) and repl.fiber(id).
A QUERY is [where CONDITION] [by FIELD] [limit COUNT], in which a bare number is ms or bytes:
  :connections where idle > 5s and protocol == "http" by unsent
A command may be shortened; :s, :n, :c and :b are step, next, continue and break.]]

command("help [COMMAND]", "This list, or one line of it", function(session, rest)
  local lines = {}
  for i, entry in ipairs(rest == "" and commands.list or { commands.find(rest:match "^:?(.*)") }) do
    lines[i] = (":%-33s %s"):format(entry.usage, entry.summary)
  end
  session:say(table.concat(lines, "\n") .. (rest == "" and "\n\n" .. HELP or ""))
end)

local SHORT = { s = "step", n = "next", c = "continue", b = "break" }

---The command that a word without its colon was meant to be.
---@param word string
---@return string?
function commands.meant_by(word)
  for _, entry in ipairs(commands.list) do
    if entry.name == (word == "exit" and "quit" or word) then return entry.name end
  end
end

---@param word string # a name, or the start of just one
---@return tw.PromptCommand
function commands.find(word)
  local names, matches, found = {}, {}, nil
  word = SHORT[word] or word
  for _, entry in ipairs(commands.list) do
    if entry.name == word then return entry end
    names[entry.name] = ":" .. entry.name
    if entry.name:sub(1, #word) == word then
      matches[#matches + 1], found = ":" .. entry.name, entry
    end
  end
  if found and #matches == 1 then return found end
  if found then error((":%s could be %s"):format(word, table.concat(matches, ", ")), 0) end
  local likely = spelling.nearest(word, names)
  error(
    (":%s is not a command%s"):format(word, likely and spelling.hint(likely) or " (see :help)"),
    0
  )
end

return commands
