--- `tidewheel repl`: takes lines from a terminal, a pipe or the command line to the chosen workers.
local Targets = require "tidewheel.internal.repl.client.targets"
local columns = require "tidewheel.internal.columns"
local disk = require "tidewheel.core.disk"
local terminal = require "tidewheel.internal.repl.client.terminal"
local tw = require "tidewheel"

local EXIT_STATUS = { ok = 0, quit = 0, failed = 1, unfinished = 1, interrupted = 130 }
local INSISTENT = 3 -- presses of Ctrl-C, after which a worker that does not answer is left

---@class tw.Prompt
---@field targets tw.Targets
---@field json? boolean
---@field presses integer
---@field waiting? tw.Token # ends whatever the prompt itself is waiting for
---@field running? boolean
local Prompt = {}
Prompt.__index = Prompt

local function complain(problem)
  terminal.write(tostring(problem), "error", true)
  return "failed"
end

---Calls workers at once, and gives the worst of their outcomes.
---@async
---@param targets tw.Target[]
---@return string outcome
---@return string? problem
function Prompt:call(targets, ...)
  local calls, worst, problem = {}, "ok", nil
  for _, target in ipairs(self.targets.chosen) do
    target.data = {}
  end
  for i, target in ipairs(targets) do
    calls[i] = tw.fiber(pcall, target.rpc.call, target.rpc, ...)
  end
  self.running = true
  for i, call in ipairs(calls) do
    local answered, outcome, detail = call:await()
    if not answered then outcome = complain(("process %d has ended"):format(targets[i].pid)) end
    if outcome ~= "ok" then
      worst, problem = outcome, detail
    end
  end
  self.running = false
  return worst, problem
end

---The whole documents that the workers have sent for this line.
---@return string
function Prompt:data()
  local texts = {}
  for _, target in ipairs(self.targets.chosen) do
    local text = table.concat(target.data)
    if text:sub(-1) == "\n" then
      local is_json = target.format == "json"
      text = is_json and terminal.clean_json(text) or text
      texts[#texts + 1] = is_json
          and self.targets.all
          and ('{"worker":%d,"value":%s}\n'):format(target.pid, text:sub(1, -2))
        or text
    end
  end
  return table.concat(texts)
end

---The commands that concern the prompt and not a worker.
---@type table<string, async fun(prompt: tw.Prompt, rest: string): string?>
local own = {}

function own.quit() return "quit" end
own.q = own.quit

---@async
function own.worker(prompt, which) prompt.targets:choose(which ~= "" and which or nil) end

---@async
function own.workers(prompt)
  local workers = prompt.targets:ask_master("status").workers
  if prompt.json then
    local json = require "tidewheel.json"
    return terminal.write(json.encode(json.array(workers)))
  end
  local layout = { { "NUMBER", "slot" }, table.unpack(columns.WORKERS) }
  terminal.write(table.concat(columns.lay_out(layout, workers), "\n"), "table")
end

---The file is ours to write: a worker has another folder, and often another user.
---@async
function own.save(prompt, path)
  if path == "" then error("the form is :save FILE", 0) end
  local outcome = prompt:call(prompt.targets.chosen, "export")
  if outcome ~= "ok" then return outcome end
  local written, problem = tw.write_file(path, prompt:data())
  if not written then error(problem, 0) end
end

---@async
---@return string outcome
---@return string? problem
function Prompt:run(text)
  local word, rest = text:match "^%s*:(%a+)%s*(.*)$"
  if own[word] then
    local ok, outcome = pcall(own[word], self, rest:match "^.*%S" or "")
    return ok and (outcome or "ok") or complain(outcome)
  end
  local targets = word and self.targets.chosen or self.targets:for_lua()
  local outcome, problem = self:call(targets, "run", text, #self.targets.chosen > 1)
  local data = self:data()
  if data ~= "" and not (io.stdout:write(data) and io.stdout:flush()) then return "failed" end
  return outcome, problem
end

---The first Ctrl-C is for the line that runs, if there is one, and else for the prompt's own wait.
function Prompt:on_interrupt()
  self.presses = self.presses + 1
  if self.running and disk.is_terminal(2) then io.stderr:write "\n" end -- past the echo of ^C
  if self.running then self.targets:post "interrupt" end
  if self.waiting and (not self.running or self.presses >= INSISTENT) then self.waiting:cancel() end
end

---@async
---@return boolean finished # false after Ctrl-C
---@return any ...
function Prompt:interruptibly(fn, ...)
  self.presses = 0
  local outcome = table.pack(pcall(tw.with_cancel, function(token, ...)
    self.waiting = token
    return fn(...)
  end, ...))
  self.waiting = nil
  if not outcome[1] and not tw.is_cancellation(outcome[2]) then error(outcome[2], 0) end
  return table.unpack(outcome, 1, outcome.n)
end

function Prompt:label(is_continued)
  local first = self.targets.chosen[1]
  local name = self.targets.all and "all" or self.targets.master and first.pid or "local"
  local context = not self.targets.all and first.context and " " .. first.context or ""
  return name .. context .. (is_continued and ">> " or "> ")
end

---@async
function Prompt:complete(text)
  local ok, matches, word = self.targets.chosen[1].rpc:try(2000, "complete", text)
  return ok and matches or {}, word
end

---A reload ends the chosen workers. The line that found that out is not run again, since its
---numbers and variables were theirs.
---@async
function Prompt:leave_ended_workers()
  local targets = self.targets
  for _, target in ipairs(targets.master and targets.chosen or {}) do
    if target.rpc:is_closed() then
      local moved, problem = pcall(targets.choose, targets, targets.all and "all" or nil)
      if not moved then return complain(problem) end
      local place = targets.all and "the workers that remain" or "worker " .. targets.chosen[1].pid
      return terminal.write("lines now run in " .. place, "notice", true)
    end
  end
end

---Runs lines until there are no more. A script ends at its first failure too.
---@async
---@param read async fun(is_continued: boolean): string?
---@return integer status
function Prompt:loop(read, is_script)
  local begun, problem
  while true do
    local got, text = self:interruptibly(read, begun ~= nil)
    if not is_script and not (got and text) then io.stderr:write "\n" end
    if not got and is_script then return EXIT_STATUS.interrupted end
    if got and not text then return is_script and begun and EXIT_STATUS[complain(problem)] or 0 end
    text = got and (begun and begun .. "\n" .. text or text) or ""
    local finished, outcome = true, "ok"
    if text:find "%S" then
      finished, outcome, problem = self:interruptibly(self.run, self, text)
    end
    if not finished then return EXIT_STATUS.interrupted end
    begun = outcome == "unfinished" and text or nil
    if outcome == "quit" or is_script and not begun and outcome ~= "ok" then
      return EXIT_STATUS[outcome]
    end
    if outcome == "failed" then self:interruptibly(self.leave_ended_workers, self) end
    if self.targets.child and self.targets.chosen[1].rpc:is_closed() then
      return EXIT_STATUS.failed
    end
  end
end

---@async
function Prompt:converse(workers)
  local place = self.targets.master and ("%d of %d workers"):format(#self.targets.chosen, workers)
  local banner = "Tidewheel %s, in %s. :help lists the commands."
  terminal.write(banner:format(tw.version, place or "a loop of its own"), nil, true)
  terminal.open()
  ---@async
  local function complete(text) return self:complete(text) end
  ---@async
  return self:loop(function(is_continued)
    return terminal.read(function() return self:label(is_continued) end, complete)
  end)
end

---@async
---@param args { socket: string?, eval: string[], worker: string?, json: boolean? }
---@return integer status
local function run_client(args)
  local targets <close> = Targets.new(args.socket, args.json)
  local workers = (args.socket or args.worker) and targets:choose(args.worker)
  if not workers then targets:start_scratch() end
  local prompt = setmetatable({ targets = targets, json = args.json, presses = 0 }, Prompt)
  local _signal <close> = assert(tw.signal("INT", function() prompt:on_interrupt() end))
  if args.eval[1] then
    return prompt:loop(function() return table.remove(args.eval, 1) end, true)
  end
  if disk.is_terminal(0) then return prompt:converse(workers) end
  return prompt:loop(terminal.read_plain, true)
end

return run_client
