--- The workers that a prompt talks to: which are chosen, and an RPC channel to each that has been.
local Rpc = require "tidewheel.internal.daemon.rpc"
local client = require "tidewheel.internal.daemon.client"
local daemon = require "tidewheel.core.daemon"
local process = require "tidewheel.core.process"
local system = require "tidewheel.core.system"
local terminal = require "tidewheel.internal.repl.client.terminal"
local tw = require "tidewheel"

local PATIENCE = 30000

---@class tw.Target
---@field pid integer
---@field rpc tw.Rpc
---@field context? string # the frame in which its lines run
---@field data string[] # what the current line has sent for a file or a program
---@field format? "json"|"folded"

---@class tw.Targets
---@field chosen tw.Target[]
---@field all boolean
---@field master? tw.Rpc
---@field private attached table<integer, tw.Target>
---@field private json boolean
---@field child? tw.Child
local Targets = {}
Targets.__index = Targets

---@return tw.Target
function Targets:open(pid, fd)
  local target, posts = { pid = pid, data = {} }, {}
  function posts.output(_, text, style)
    if style == "json" or style == "folded" then
      target.format = style
      return table.insert(target.data, text)
    end
    if self.all or self.chosen[1] ~= target then
      text = ("[%d] "):format(pid) .. text:gsub("\n", ("\n[%d] "):format(pid))
    end
    terminal.write(text, style, self.json or style == "error")
  end
  function posts.context(_, context)
    target.context = context
    terminal.redraw()
  end
  function posts.stopped() self:post "stopped_elsewhere" end
  target.rpc = Rpc.open(fd, { commands = posts })
  self.attached[pid] = target
  return target
end

---@async
function Targets:ask_master(...)
  if not self.master then error("there are no workers without a server", 0) end
  local ok, answer = self.master:try(PATIENCE, ...)
  return ok and answer or error(tostring(answer), 0)
end

---@async
function Targets:attach(pid)
  local known = self.attached[pid]
  if known and not known.rpc:is_closed() then return known end
  local who = ("user %d, process %d"):format(daemon.uid(), process.id())
  return self:open(pid, self:ask_master("attach", pid, "repl", { client = who, json = self.json }))
end

---A number means a worker that serves. One that is draining after a reload goes by its process id.
---@async
---@param which? string
---@return integer count # of the workers that there are
function Targets:choose(which)
  local chosen, number = {}, tonumber(which)
  local workers = self:ask_master("status").workers
  table.sort(
    workers,
    function(a, b) return a.slot < b.slot or a.slot == b.slot and a.pid < b.pid end
  )
  for _, worker in ipairs(workers) do
    local is_numbered = (worker.state == "serving" or worker.state == "partial")
      and worker.slot == (number or not which and worker.slot)
    local is_named = which == "all" and worker.state ~= "starting" and worker.state ~= "stuck"
    if is_named or (worker.pid == number or is_numbered) and not chosen[1] then
      chosen[#chosen + 1] = self:attach(worker.pid)
    end
  end
  if not chosen[1] then error(("there is no worker %s"):format(which or "that serves"), 0) end
  self.chosen, self.all = chosen, which == "all"
  return #workers
end

---@async
function Targets:start_scratch()
  local near, far = assert(system.socket_pair())
  local argv = { process.program(), "scratch", self.json and "json" or nil }
  local stdout = self.json and io.stderr or "inherit"
  self.child = assert(
    tw.child(argv, { stdout = stdout, stderr = "inherit", fds = { [3] = far }, group = true })
  )
  system.close(far)
  self.chosen = { self:open(self.child.pid, near) }
end

---Where a line of Lua runs: in the chosen workers that stand in a frame, or else in all of them.
---@return tw.Target[]
function Targets:for_lua()
  local in_frames = {}
  for _, target in ipairs(self.chosen) do
    if target.context then in_frames[#in_frames + 1] = target end
  end
  return in_frames[1] and in_frames or self.chosen
end

---Tells each chosen worker, and does not wait.
---@param name string
function Targets:post(name)
  for _, target in ipairs(self.chosen) do
    target.rpc:post(name)
  end
end

---@async
function Targets:__close()
  for _, target in pairs(self.attached) do
    target.rpc:close()
  end
  if self.master then self.master:close() end
  if self.child then pcall(tw.with_timeout, PATIENCE / 10, self.child.await, self.child) end
end

---@param socket? string
---@param json? boolean
---@return tw.Targets
function Targets.new(socket, json)
  local self = { chosen = {}, attached = {}, all = false, json = json or false }
  self.master = socket and client.connect(socket)
  return setmetatable(self, Targets)
end

return Targets
