--- What an editor asks of a worker, on top of a prompt's session: fibers, frames and variables as
--- plain data. A frame or a value that can be expanded goes by a number, its handle.
local core = require "tidewheel.core"
local dump = require "tidewheel.internal.fiber.dump"
local look = require "tidewheel.internal.repl.look"
local show = require "tidewheel.internal.repl.show"
local sources = require "tidewheel.internal.repl.sources"
local stack = require "tidewheel.internal.repl.stack"
local variables = require "tidewheel.internal.repl.variables"

local MAX_FIBERS = 500 -- that are listed; an editor shows them all at each stop
local KEPT_HANDLES, LAST_HANDLE = 20000, (1 << 19) - 1

---@class tw.Inspected
---@field place? { fiber: tw.Fiber, number: integer, func: function, among_all: true } # a frame
---@field scope? "locals"|"upvalues" # of that frame
---@field value? any # or a table, a connection or a function

---@class tw.Inspector
---@field private session tw.Session
---@field private handles table<integer, tw.Inspected>
---@field private last_handle integer
---@field private breakpoints table<integer, tw.Breakpoint> # by the editor's ids
local Inspector = {}
Inspector.__index = Inspector

---@param session tw.Session
---@return tw.Inspector
function Inspector.new(session)
  local self = { session = session, handles = {}, last_handle = 0, breakpoints = {} }
  return setmetatable(self, Inspector)
end

---@param handle tw.Inspected
---@return integer
function Inspector:keep(handle)
  self.last_handle = self.last_handle % LAST_HANDLE + 1
  self.handles[(self.last_handle - KEPT_HANDLES - 1) % LAST_HANDLE + 1] = nil
  self.handles[self.last_handle] = handle
  return self.last_handle
end

---@return tw.Inspected
function Inspector:find(number)
  return self.handles[number] or error("that is from an earlier stop, and is gone", 0)
end

---@return tw.StackFrame
function Inspector:frame_at(place)
  local frame = place and self.session:frames(place.fiber, true)[place.number]
  if frame and frame.func == place.func then return frame end
  error("the fiber has left that frame", 0)
end

---A connection's fiber is named by its protocol and peer, and any other by where it started.
---@param fiber tw.Fiber
---@param served table<integer, tw.Connection> # the WebSockets, by their handlers' ids
---@return string? name # nil for one that has ended
---@return boolean? is_ours
local function name_of(fiber, served)
  local _, _, started, wait, _, owner = dump.locate(fiber)
  if not wait then return nil end
  owner = owner or served[fiber.id]
  if owner then return show.name(owner), false end
  started = look.shorten(started or "")
  return ("fiber %d %s"):format(fiber.id, started):gsub(" $", ""), started:find "^tidewheel/" ~= nil
end

---The stopped fiber and the oldest others, without Tidewheel's own.
---@async
---@return { id: integer, name: string }[] listed
---@return integer unlisted
function Inspector:fibers()
  local served = look.websockets_served()
  local listed, stop = {}, self.session.debugger.stop
  if stop then
    local name = stop.failure and stop.failure.connection or name_of(stop.fiber, served)
    listed[1] = { id = stop.fiber.id, name = name or ("fiber " .. stop.fiber.id) }
  end
  local oldest = core.fibers(nil, 0, MAX_FIBERS)
  for _, fiber in ipairs(oldest) do
    local name, is_ours = name_of(fiber, served)
    if name and not is_ours and not (stop and stop.fiber == fiber) then
      listed[#listed + 1] = { id = fiber.id, name = name }
    end
  end
  return listed, core.stats().fibers - #oldest
end

---@param id integer
---@return { handle: integer, name: string, path: string?, line: integer, ours: boolean }[]
function Inspector:frames(id)
  local stop = self.session.debugger.stop
  local fiber = stop and stop.fiber.id == id and stop.fiber or look.fiber(id)
  local list = {}
  for number, frame in ipairs(self.session:frames(fiber, true)) do
    local place = { fiber = fiber, number = number, func = frame.func, among_all = true }
    list[number] = {
      handle = self:keep { place = place },
      name = stack.name_of(frame),
      path = frame.source:find "^@" and sources.identity(frame.source:sub(2)) or nil,
      line = frame.line,
      ours = frame.ours,
    }
  end
  return list
end

---@async
---@return { name: string, handle: integer }[]
function Inspector:scopes(handle)
  local place = self:find(handle).place or error("that is not a frame", 0)
  self:frame_at(place)
  local owner = (core.inspect(place.fiber) or {}).owner or look.websockets_served()[place.fiber.id]
  return {
    { name = "Locals", handle = self:keep { place = place, scope = "locals" } },
    { name = "Upvalues", handle = self:keep { place = place, scope = "upvalues" } },
    core.is_connection(owner) and { name = "Connection", handle = self:keep { value = owner } }
      or nil,
  }
end

---@return { text: string, type: string, handle: integer?, length: integer? }
function Inspector:describe(value, place)
  return {
    text = show.line(value),
    type = type(value),
    handle = variables.has_parts(value) and self:keep { value = value, place = place } or nil,
    length = type(value) == "table" and rawlen(value) or nil,
  }
end

---@param handle tw.Inspected
---@param range? tw.PartRange
---@return tw.Part[]
function Inspector:parts(handle, range)
  if not handle.scope then return variables.of_value(handle.value, range or {}) end
  return variables.of_frame(self:frame_at(handle.place), handle.scope)
end

---@param range tw.PartRange
function Inspector:variables(number, range)
  local handle, list = self:find(number), {}
  for i, part in ipairs(self:parts(handle, range)) do
    list[i] = part.note and { text = part.note } or self:describe(part.value, handle.place)
    list[i].name = part.name
  end
  return list
end

---Runs a line as the prompt does, in a frame if one is given, and returns its values.
---@async
---@param request? integer # the editor's number for it
---@return table values # packed
function Inspector:run(text, place, call, request)
  local session, results, is_command = self.session, nil, text:find "^%s*:%a"
  session:record(text)
  if place then self:frame_at(place) end
  session.selected = place or is_command and session.selected or nil
  ---@async
  session:perform(function() results = table.pack(pcall(call)) end, not is_command, request)
  if not results then
    error("a fiber has stopped meanwhile, so this goes on in the background", 0)
  end
  if not results[1] then error(show.error(results[2]), 0) end
  return table.pack(table.unpack(results, 2, results.n))
end

---A line of Lua gives a value that can be expanded, and a command gives its text.
---@async
---@param text string
---@param handle? integer # of a frame
---@param request integer
---@param is_typed boolean # or else the editor asks by itself, for a hover or a watch
function Inspector:evaluate(text, handle, request, is_typed)
  local place = handle and self:find(handle).place
  local call, problem = self.session:parse(text)
  if not call then error(problem, 0) end
  if text:find "^%s*:%a" then
    ---@async
    local function as_text(...) return select("#", ...) > 0 and show.full((...)) or "" end
    ---@async
    return { text = self:run(text, place, function() return as_text(call()) end, request)[1] }
  end
  local values = self:run(text, place, call, request)
  if is_typed and values.n > 0 then self.session.variables._ = values[1] end
  if values.n == 1 then return self:describe(values[1], place) end
  for i = 1, values.n do
    values[i] = show.line(values[i])
  end
  return { text = table.concat(values, ", ") }
end

---@param request? integer # one that is not running here is passed over
function Inspector:cancel(request)
  for line, its_request in pairs(self.session.lines) do
    if its_request == request then line:interrupt() end
  end
end

---Gives one of a handle's parts the value of an expression.
---@async
function Inspector:assign(number, name, text)
  local handle = self:find(number)
  local call, problem = load("return " .. text, "=value", "t", self.session.env)
  if not call then error(problem, 0) end
  local value = self:run(("%s = %s"):format(name, text), handle.place, call)[1]
  local index = math.tointeger(tonumber(name:match "^%[(%d+)%]$"))
  for _, part in ipairs(self:parts(handle, index and { first = index, count = 1 } or nil)) do
    if part.name == name and part.set then
      part.set(value)
      return self:describe(value, handle.place)
    end
  end
  error(("%s cannot be changed"):format(name), 0)
end

---Makes the editor's breakpoints these. One that it had already keeps its count of hits.
---@param wishes table<integer, { path: string, line: integer, options: tw.BreakpointOptions }>
---@param catches boolean
---@return table<integer, integer|string> outcomes # each one's line, or why it has none
function Inspector:set_breakpoints(wishes, catches)
  local debugger, outcomes = self.session.debugger, {}
  debugger:catch(catches)
  for id, breakpoint in pairs(self.breakpoints) do
    if not wishes[id] then
      pcall(debugger.delete, debugger, breakpoint.id) -- `:delete` may have been first
      self.breakpoints[id] = nil
    end
  end
  for id, wish in pairs(wishes) do
    local ok, made = true, self.breakpoints[id]
    if not made then
      ok, made = pcall(debugger.add, debugger, wish.path, wish.line, wish.options)
    end
    self.breakpoints[id], outcomes[id] = ok and made or nil, ok and made.line or tostring(made)
  end
  return outcomes
end

---@param stop tw.Stop
function Inspector:on_stop(stop)
  local event = { fiber = stop.fiber.id, is_pause = stop.is_pause, failure = stop.failure }
  event.is_breakpoint = stop.breakpoint ~= nil
  for id, breakpoint in pairs(self.breakpoints) do
    if breakpoint == stop.breakpoint then event.breakpoint = id end
  end
  self.session.rpc:post("stop", event)
end

---@param stop tw.Stop
function Inspector:on_continue(stop)
  self.handles = {}
  self.session.rpc:post("continued", stop.fiber.id)
end

---Has a method of the debugger run the fiber on, and tells the editor if that ends without a stop.
---@param fiber tw.Fiber
function Inspector:follow(fiber, method, argument)
  local session = self.session
  ---@async
  core.fiber(function()
    local began, has_stopped = pcall(method, session.debugger, argument) -- another may be first
    if began and not has_stopped then session.rpc:post("ended", fiber.id) end
  end)
end

---Lets the stopped fiber go on, or take a step. It returns at once: a stop is posted.
---@param id integer
---@param how? "step"|"next"|"finish"
function Inspector:resume(id, how)
  local debugger = self.session.debugger
  local stop = debugger.stop
  if not stop or stop.fiber.id ~= id then error("that fiber is not stopped", 0) end
  self.handles, self.session.selected = {}, nil
  if how then return self:follow(stop.fiber, debugger.advance, how) end
  debugger:resume()
end

---@param id integer
function Inspector:pause(id)
  local fiber, debugger = look.fiber(id), self.session.debugger
  if debugger.stop then
    error("another fiber is stopped in this worker: let that go on first", 0)
  end
  self:follow(fiber, debugger.pause, fiber)
end

---A launched script has waited for its breakpoints in a loop of its own, which this ends.
function Inspector:start_script() core.stop() end

return Inspector
