--- One prompt's stay in a worker. When its RPC channel ends, so does all that it had set up.
local Debugger = require "tidewheel.internal.repl.debugger"
local Line = require "tidewheel.internal.repl.line"
local Rpc = require "tidewheel.internal.daemon.rpc"
local commands = require "tidewheel.internal.repl.commands"
local complete = require "tidewheel.internal.repl.complete"
local core = require "tidewheel.core"
local errors = require "tidewheel.internal.fiber.errors"
local failures = require "tidewheel.internal.repl.failures"
local frames = require "tidewheel.internal.repl.frames"
local hook = require "tidewheel.core.hook"
local log = require "tidewheel.log"
local look = require "tidewheel.internal.repl.look"
local profile = require "tidewheel.internal.repl.profile"
local show = require "tidewheel.internal.repl.show"
local stack = require "tidewheel.internal.repl.stack"
local supervisor = require "tidewheel.internal.system.supervisor"
local tw = require "tidewheel"
local watch = require "tidewheel.internal.repl.watch"

local PIECE = 64 * 1024

---@alias tw.SessionOptions { client: string, json: boolean?, editor: boolean? }

---@class tw.Session
---@field rpc tw.Rpc
---@field debugger tw.Debugger
---@field variables table
---@field env table
---@field taps table<integer, tw.Fiber>
---@field selected? { fiber: tw.Fiber, number: integer, func: function?, among_all: true? }
---@field broadcast? boolean # the line is running in every worker
---@field package stopped_elsewhere? true # another worker has ended this line's `:wait`
---@field package fd integer
---@field options tw.SessionOptions
---@field inspector? tw.Inspector # for an editor
---@field lines table<tw.Line, integer|true> # that have not ended, with the editor's numbers
---@field package line? tw.Line # the one that the prompt waits for
---@field package announced? tw.Stop
---@field package changed tw.Event
---@field package dropped integer
local Session = {}
Session.__index = Session

function Session:has_input() return self.rpc:is_closed() or hook.has_input(self.fd) end

---@async
function Session:own_up()
  self.rpc:flush()
  local text = ("%d messages were dropped, as the prompt could not keep up"):format(self.dropped)
  self.dropped = 0
  self.rpc:post("output", text, "notice")
end

---Never waits: while the prompt is behind, this is dropped and counted.
---@param text string
---@param style? string
function Session:say(text, style)
  if not self.rpc:is_behind() then return self.rpc:post("output", text, style) end
  self.dropped = self.dropped + 1
  if self.dropped == 1 then core.fiber(self.own_up, self) end
end

---@async
function Session:say_patiently(text, style)
  self.rpc:flush()
  self.rpc:post("output", text, style)
  core.pace()
end

---A line's own fiber waits for a slow prompt where it can. A handler's never does.
function Session:print(...)
  local words = table.pack(...)
  for i = 1, words.n do
    words[i] = tostring(words[i])
  end
  local line = Line.current:get()
  if self.rpc:is_behind() and line and line.fiber == core.current() then
    pcall(self.rpc.flush, self.rpc)
  end
  self:say(table.concat(words, "\t"))
end

---@param fiber tw.Fiber
---@param all? boolean # with Tidewheel's own
function Session:frames(fiber, all)
  local stop = self.debugger.stop
  return (all and frames.all or frames.of)(fiber, stop and stop.fiber == fiber and stop or nil)
end

---The frame in which lines run, for as long as its fiber stays in that function.
---@return tw.StackFrame?
function Session:frame()
  local selected = self.selected
  if not selected then return nil end
  local frame = self:frames(selected.fiber, selected.among_all)[selected.number]
  return frame and frame.func == selected.func and frame or nil
end

---@param fiber? tw.Fiber # none to leave the frame
---@param number? integer
---@return tw.StackFrame?
function Session:select(fiber, number)
  local frame = fiber and self:frames(fiber)[number]
  if fiber and not frame and number ~= 1 then error(("there is no frame %d"):format(number), 0) end
  self.selected = fiber and { fiber = fiber, number = number, func = frame and frame.func }
  self.rpc:post("context", fiber and frame and ("fiber %d #%d"):format(fiber.id, number))
  return frame
end

---@return tw.Fiber
function Session:selected_fiber()
  local stop = self.debugger.stop
  if not self.selected and stop then self:select(stop.fiber, 1) end
  return (self.selected or error("choose a fiber, as in :stack 12", 0)).fiber
end

function Session:continue()
  local stop = self.debugger:resume()
  self:select()
  if self.inspector then self.inspector:on_continue(stop) end
end

---@param stop tw.Stop
function Session:announce(stop)
  if self.debugger.stop ~= stop then return end
  local frame = assert(self:select(stop.fiber, 1))
  if self.inspector then
    self.inspector:on_stop(stop)
  else
    self.rpc:post("output", stack.describe_stop(frame, stop), "notice")
  end
  self.announced = stop
  self.changed:broadcast()
end

---@async
function Session:await_stop()
  while not self.debugger.stop or self.announced ~= self.debugger.stop do
    if self.stopped_elsewhere then return end
    self.changed:wait()
  end
end

---A name is the frame's if it has one; else the prompt's own, which hides the server's global.
---@param session tw.Session
local function environment(session)
  local variables, meta = session.variables, {}
  local function frame_in_use()
    local line = session.selected and Line.current:get()
    return line and line.session == session and session:frame()
  end
  function meta.__index(_, name)
    local frame, found, value = frame_in_use(), false, nil
    if frame then
      found, value = frames.get(frame, name)
    end
    if found then return value end
    if variables[name] ~= nil then return variables[name] end
    return _G[name]
  end
  function meta.__newindex(_, name, value)
    local frame = frame_in_use()
    if not (frame and frames.set(frame, name, value)) then variables[name] = value end
  end
  return setmetatable({}, meta)
end

---@async
function Session:send_json(value)
  local pieces, size = {}, 0
  local function send()
    self:say_patiently(table.concat(pieces), "json")
    pieces, size = {}, 0
  end
  require "tidewheel.internal.repl.export"(value, function(piece)
    pieces[#pieces + 1], size = piece, size + #piece
    if size >= PIECE then send() end
  end)
  pieces[#pieces + 1] = "\n"
  send()
end

---@async
function Session:show(...)
  local values = table.pack(...)
  if values.n > 0 then self.variables._ = ... end
  if self.options.json then
    local json = require "tidewheel.json"
    for i = 1, values.n do
      if values[i] == nil then values[i] = json.null end
    end
    return self:send_json(values.n > 1 and { table.unpack(values, 1, values.n) } or values[1])
  end
  for i = 1, values.n do
    values[i] = show.full(values[i])
  end
  local is_table = values.n == 1 and values[1]:find "^ *%u+  [%u ]+\n"
  if values.n > 0 then self:say_patiently(table.concat(values, ", "), is_table and "table") end
end

---@param line tw.Line
function Session:on_line_end(line, err, trace)
  self.lines[line] = nil
  if line.outcome ~= "ok" then
    local text = show.error(err)
    if line.interrupted and tw.is_cancellation(err) then text = "interrupted" end
    if trace[1] then text = text .. "\n  " .. table.concat(trace, "\n  ") end
    self.rpc:post("output", text, "error")
  end
  self.changed:broadcast()
end

---Returns when the call has ended. Lua may be waiting for the very fiber that stops meanwhile, so
---then it goes on in the background.
---@async
---@param fn async fun()
---@param is_lua? boolean
---@param request? integer # by which an editor can cancel it
---@return string outcome
function Session:perform(fn, is_lua, request)
  local line = Line.start(self, fn, function(...) self:on_line_end(...) end)
  local before = self.announced
  self.line, self.lines[line] = line, request or true
  while not line.outcome and not (is_lua and self.announced ~= before) do
    self.changed:wait()
  end
  self.line = nil
  return line.outcome or "ok"
end

---@return function? call # none if the text is unfinished
---@return string? problem
function Session:parse(text)
  local word, rest = text:match "^%s*:(%a+)%s*(.*)$"
  if word then
    ---@async
    return function()
      local command = commands.find(word)
      if self.inspector and not command.run then
        error((":%s works in `tidewheel repl`, and not in an editor"):format(command.name), 0)
      end
      local run = command.run or error(("write :%s in full"):format(command.name), 0)
      return run(self, rest:match "^.*%S" or "")
    end
  end
  local name = not self.options.json and not self.selected and text:match "^%s*(%a+)%s*$"
  local meant = name and self.env[name] == nil and commands.meant_by(name)
  if meant then self:say(("(the command is :%s)"):format(meant), "notice") end
  local call, problem = Line.compile(text, self.env, self.variables)
  if not call and Line.is_unfinished(problem) then return nil, problem end
  return call or function() error(problem, 0) end
end

---Logs a line whatever the log's level: this is the record of what was done to the server.
function Session:record(text)
  if supervisor.active then
    log.sink("info", ("repl (%s): %s"):format(self.options.client, text))
  end
end

---What the client may call.
local requests = {}

---@async
---@param session tw.Session
---@return "ok"|"failed"|"interrupted"|"unfinished"
---@return string? problem
function requests.run(session, text, broadcast)
  local call, problem = session:parse(text)
  if not call then return "unfinished", problem end
  session:record(text)
  if session.selected and session.selected.func and not session:frame() then
    session:say(("fiber %d has left that frame"):format(session.selected.fiber.id), "notice")
    session:select()
  end
  session.broadcast, session.stopped_elsewhere = broadcast, nil
  ---@async
  return session:perform(function() session:show(call()) end, not text:find "^%s*:%a")
end

---@async
---@param session tw.Session
function requests.export(session)
  ---@async
  return session:perform(function()
    local folded = profile.folded(session.variables._)
    if folded then return session:say_patiently(folded, "folded") end
    session:send_json(session.variables._)
  end)
end

---@param session tw.Session
function requests.interrupt(session)
  if session.line then session.line:interrupt() end
end

---@param session tw.Session
function requests.stopped_elsewhere(session)
  session.stopped_elsewhere = true
  session.changed:broadcast()
end

requests.complete = complete

---@async
---@param session tw.Session
function requests.inspect(session, name, ...) return session.inspector[name](session.inspector, ...) end

local sessions, usual_print = 0, print

---The server's own functions print to the prompt too, when a line has called them.
local function routed_print(...)
  local line = Line.current:get()
  if line and not line.session.rpc:is_closed() then return line.session:print(...) end
  return usual_print(...)
end

function Session:__close()
  self.rpc:close()
  for line in pairs(self.lines) do
    line:interrupt()
  end
  self.debugger:close()
  self.selected = nil
  watch.untap(self)
  watch.log(self, "off")
  sessions = sessions - 1
  if sessions == 0 and print == routed_print then _G.print = usual_print end
end

---The library, but for one function that is typed from habit and would cost the worker its clients.
local function without(library, name, why)
  local function refuse()
    error(("%s.%s %s (_G.%s.%s insists)"):format(library, name, why, library, name), 0)
  end
  local whole = _G[library]
  local meta = { __index = whole, __newindex = whole }
  function meta.__pairs() return pairs(whole) end
  ---@async
  function meta.__view() return show.full(whole) end
  return setmetatable({ [name] = refuse }, meta)
end

---@param session tw.Session
local function helpers(session)
  local repl = { reload = require "tidewheel.internal.repl.reload", profile = profile.take }
  repl.memory = require "tidewheel.internal.repl.memory"
  for name in
    ("status connections fibers origins timers errors error connection fiber"):gmatch "%a+"
  do
    repl[name] = look[name]
  end
  function repl.stack(fiber) return stack.copy(session:frames(look.fiber(fiber))) end
  local function own_print(...)
    if session.rpc:is_closed() then return print(...) end
    session:print(...)
  end
  local variables = { tw = tw, repl = repl, print = own_print }
  if supervisor.active then
    variables.os = without("os", "exit", "would end the worker; :quit leaves the prompt")
    variables.io = without("io", "read", "would block the worker on its own standard input")
    variables.debug = without("debug", "debug", "would block the worker; :break stops one fiber")
  end
  return variables
end

---Serves one prompt until it leaves.
---@async
---@param fd integer
---@param options tw.SessionOptions
local function serve_session(fd, options)
  local session = { fd = fd, options = options, lines = {}, taps = {}, dropped = 0 }
  session.changed, session.variables = tw.event(), helpers(session)
  session.env = environment(session)
  session.rpc = Rpc.open(fd, { commands = requests, owner = session })
  session.debugger = Debugger.new(
    function(stop) core.fiber(session.announce, session, stop) end,
    function(text) session:say(text, "notice") end
  )
  if options.editor then
    session.inspector = require("tidewheel.internal.repl.inspector").new(session)
  end
  errors.witness = failures
  sessions = sessions + 1
  if print ~= routed_print then
    usual_print, _G.print = print, routed_print
  end
  local _session <close> = setmetatable(session, Session)
  session.rpc.ended:await()
end

return serve_session
