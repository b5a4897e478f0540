--- An editor's side of `tidewheel dap`.
local json = require "tidewheel.json"
local process = require "spec.support.process"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local support = {}

local Editor = {}
Editor.__index = Editor

function Editor:close()
  self.reader:cancel()
  self.child:close()
end

function Editor:write(body) self.child.stdin:write("Content-Length: ", #body, "\r\n\r\n", body) end

---Waits for a message for which `test` is true, and takes it.
function Editor:take(what, test)
  return wait.till(what, function()
    for i, message in ipairs(self.messages) do
      if test(message) then return table.remove(self.messages, i) end
    end
  end)
end

function Editor:response(seq)
  return self:take("response " .. seq, function(message) return message.request_seq == seq end)
end

---Gives the request's number, and does not wait.
function Editor:send(command, arguments)
  self.seq = self.seq + 1
  self:write(
    json.encode { seq = self.seq, type = "request", command = command, arguments = arguments }
  )
  return self.seq
end

---The whole response.
function Editor:try(command, arguments) return self:response(self:send(command, arguments)) end

---The body of a response that must succeed.
function Editor:ask(command, arguments)
  local response = self:try(command, arguments)
  assert(response.success, response.message)
  return response.body
end

function Editor:event(name, pattern)
  return self:take(
    name .. " " .. (pattern or ""),
    function(message)
      return message.event == name and (not pattern or message.body.output:find(pattern))
    end
  ).body
end

---Each breakpoint is a line, or a table as the protocol has it.
function Editor:break_at(path, ...)
  local list = json.array {}
  for i, wish in ipairs { ... } do
    list[i] = type(wish) == "table" and wish or { line = wish }
  end
  return self:ask("setBreakpoints", { source = { path = path }, breakpoints = list }).breakpoints
end

---Waits for a stop. Returns its event, with the `frames` and the innermost as `frame`.
function Editor:stop()
  local stop = self:event "stopped"
  stop.frames = self:ask("stackTrace", { threadId = stop.threadId }).stackFrames
  stop.frame = stop.frames[1]
  return stop
end

function Editor:step(command, stop)
  self:ask(command, { threadId = stop.threadId })
  return self:stop()
end

---Variables by name; likewise scopes.
function Editor:parts(holder, more)
  local arguments, found = more or {}, {}
  arguments.variablesReference = holder.variablesReference
  for _, variable in ipairs(self:ask("variables", arguments).variables) do
    found[variable.name] = variable
  end
  return found
end

function Editor:scopes(frame)
  local found = {}
  for _, scope in ipairs(self:ask("scopes", { frameId = frame.id }).scopes) do
    found[scope.name] = scope
  end
  return found
end

function Editor:evaluate(text, frame)
  return self:ask("evaluate", { expression = text, frameId = frame and frame.id, context = "repl" })
end

local function read_messages(self)
  for header in self.child.stdout:lines() do
    self.child.stdout:read_line()
    table.insert(self.messages, (json.decode(self.child.stdout:read(tonumber(header:match "%d+")))))
  end
end

function support.start(t, socket)
  local argv = { process.TIDEWHEEL, "dap", socket }
  local child = assert(tw.child(argv, { stdin = "pipe", stdout = "pipe" }))
  local self = setmetatable({ child = child, seq = 0, messages = {} }, Editor)
  self.reader = tw.fiber(read_messages, self)
  t:own(self):ask("initialize", { adapterID = "tidewheel" })
  return self
end

function support.attach(t, server, arguments)
  local editor = support.start(t, server:path "control")
  editor:ask("attach", arguments)
  editor:event "initialized"
  editor:ask "configurationDone"
  return editor
end

return support
