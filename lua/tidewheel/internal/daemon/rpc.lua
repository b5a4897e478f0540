--- Calls between two of our processes over a Unix socket. Either end may call the other, and each
--- call runs in a fiber of its own. Arguments and results are plain data or descriptors.
local Future = require "tidewheel.internal.sync.future"
local core = require "tidewheel.core"
local daemon = require "tidewheel.core.daemon"
local log = require "tidewheel.log"
local plain = require "tidewheel.core.plain"
local scopes = require "tidewheel.internal.fiber.scopes"
local socket = require "tidewheel.core.unix_socket"
local system = require "tidewheel.core.system"

local HEADER, MAX_FRAME = "<I4", 256 << 20
local CLOSED = "the other process went away"

---@class tw.RpcOptions
---@field commands? table<string, function> # what the other end may call
---@field owner? any # the first argument of every command; the RPC channel itself by default
---@field takes_descriptors? boolean # only from a process that is trusted

---@class tw.Rpc
---@field ended tw.Future # once either end has closed
---@field package fd integer
---@field package watch tw.Descriptor
---@field package options tw.RpcOptions
---@field package unsent { bytes: string, sent: integer, fds: integer[] }[]
---@field package calls table<integer, tw.Future>
---@field package last_call integer
---@field package sender? tw.Fiber
local Rpc = { __name = "tw.Rpc" }
Rpc.__index = Rpc

local Descriptor = { __name = "tw.PassedDescriptor" }

---Makes a descriptor an argument or a result. The other end gets the number of its own copy.
---@param fd integer
---@return table
function Rpc.descriptor(fd) return setmetatable({ fd = fd }, Descriptor) end

---@class tw.RpcMessage
---@field name? string # of the command; an answer has none
---@field id? integer # of the call; a post has none
---@field values table # packed
---@field problem? string
---@field places integer[] # where among the values the descriptors go

local function close_all(fds)
  while fds[1] do
    system.close(table.remove(fds))
  end
end

function Rpc:is_closed() return self.ended:is_done() end

function Rpc:close()
  if self:is_closed() then return end
  self.ended:resolve()
  self.watch:close()
  system.close(self.fd)
  for _, frame in ipairs(self.unsent) do
    close_all(frame.fds)
  end
  for _, call in pairs(self.calls) do
    call:reject(CLOSED)
  end
  self.unsent, self.calls = {}, {}
end
Rpc.__close = Rpc.close

---A frame that cannot be sent is dropped: the reader meets the same end, after what came before.
---@param rpc tw.Rpc
---@return boolean done # false if the socket is full
local function send_some(rpc)
  while rpc.unsent[1] do
    local frame = rpc.unsent[1]
    local sent = socket.send(rpc.fd, frame.bytes, frame.sent, table.unpack(frame.fds))
    if sent == false then return false end
    close_all(frame.fds)
    frame.sent = sent and frame.sent + sent or #frame.bytes
    if frame.sent == #frame.bytes then table.remove(rpc.unsent, 1) end
  end
  return true
end

---@async
---@param rpc tw.Rpc
local function send_rest(rpc)
  while not send_some(rpc) do
    core.await_ready(rpc.watch, "write")
  end
end

---Never waits. Descriptors are copied, so the caller may close its own at once.
---@param rpc tw.Rpc
local function send(rpc, content)
  if rpc:is_closed() then return end
  local values, fds = content.values, {}
  content.places = {}
  for i = 1, values.n do
    if getmetatable(values[i]) == Descriptor then
      content.places[#fds + 1], fds[#fds + 1], values[i] = i, values[i].fd, nil
    end
  end
  local bytes = plain.encode(content)
  for i, fd in ipairs(fds) do
    fds[i] = assert(system.duplicate(fd))
  end
  table.insert(rpc.unsent, { bytes = HEADER:pack(#bytes) .. bytes, sent = 0, fds = fds })
  if rpc.sender and not rpc.sender:is_done() then return end
  if not send_some(rpc) then rpc.sender = core.fiber(send_rest, rpc) end
end

---Calls a command without waiting for it.
---@param name string
---@param ... any
function Rpc:post(name, ...) send(self, { name = name, values = table.pack(...) }) end

---Calls a command and returns its results. Raises its error, or one if the RPC channel closes.
---@async
---@param name string
---@param ... any
---@return any ...
function Rpc:call(name, ...)
  if self:is_closed() then error(CLOSED, 0) end
  self.last_call = self.last_call + 1
  local id, outcome = self.last_call, Future.new()
  send(self, { name = name, id = id, values = table.pack(...) })
  self.calls[id] = outcome
  local _forget <close> = setmetatable({}, { __close = function() self.calls[id] = nil end })
  return outcome:await()
end

---As `pcall` of `call`, and gives up after `ms`.
---@async
---@param ms number
---@param name string
---@param ... any
---@return boolean ok
---@return any ...
function Rpc:try(ms, name, ...) return pcall(scopes.with_timeout, ms, self.call, self, name, ...) end

---True while the other end is too slow to take what was posted.
function Rpc:is_behind() return self.unsent[1] ~= nil end

---Waits until the kernel has everything that was posted.
---@async
function Rpc:flush()
  if self.sender then self.sender:await() end
end

local function unpack(values) return table.unpack(values, 1, values.n) end

---@async
---@param rpc tw.Rpc
local function run_command(rpc, request)
  local command = (rpc.options.commands or {})[request.name]
  if not command then error(("%s is not a command"):format(request.name), 0) end
  local values = table.pack(command(rpc.options.owner or rpc, unpack(request.values)))
  if request.id then send(rpc, { id = request.id, values = values }) end
end

---@async
---@param rpc tw.Rpc
local function serve(rpc, request)
  local ok, problem = pcall(run_command, rpc, request)
  if ok or core.interrupted() then return end
  local answer = { id = request.id, problem = tostring(problem), values = table.pack() }
  if request.id then return send(rpc, answer) end
  log.error("%s: %s", request.name, problem)
end

---@async
---@param rpc tw.Rpc
---@param fds integer[] # gathers the descriptors that come along
---@return string? bytes
local function read(rpc, size, fds)
  local pieces = {}
  while size > 0 and not rpc:is_closed() do
    local got = { socket.receive(rpc.fd, size, rpc.options.takes_descriptors) }
    if got[1] == nil or got[1] == "" then return nil end
    if got[1] then
      table.move(got, 2, #got, #fds + 1, fds)
      pieces[#pieces + 1], size = got[1], size - #got[1]
    else
      core.await_ready(rpc.watch, "read")
    end
  end
  return size == 0 and table.concat(pieces) or nil
end

---@param rpc tw.Rpc
---@param content tw.RpcMessage
---@param fds integer[] # those that find a taker are removed
local function deliver(rpc, content, fds)
  local call = not content.name and rpc.calls[content.id]
  if not (call or content.name) then return end -- the caller has given up
  for _, place in ipairs(content.places) do
    content.values[place] = assert(table.remove(fds, 1), "a descriptor is missing")
  end
  if not call then return core.fiber(serve, rpc, content) end
  rpc.calls[content.id] = nil
  if content.problem then return call:reject(content.problem) end
  call:resolve(unpack(content.values))
end

---@async
---@param rpc tw.Rpc
local function read_frames(rpc, fds)
  while true do
    local header = read(rpc, HEADER:packsize(), fds)
    local size = header and HEADER:unpack(header)
    local bytes = size and read(rpc, assert(size <= MAX_FRAME and size, "not a message"), fds)
    if not bytes then return end
    deliver(rpc, select(2, assert(plain.decode(bytes))), fds)
    close_all(fds)
    core.pace()
  end
end

---@async
---@param rpc tw.Rpc
local function listen(rpc)
  local fds = {}
  local _rpc <close> = rpc
  local ok, problem = pcall(read_frames, rpc, fds)
  close_all(fds)
  if not ok and not core.interrupted() then log.warn("closing an RPC channel: %s", problem) end
end

---@param fd integer # which the RPC channel then owns
---@param options? tw.RpcOptions
---@return tw.Rpc
function Rpc.open(fd, options)
  local is_socket, problem = daemon.inherit(fd)
  if is_socket == nil then error("there is no RPC channel: " .. problem, 0) end
  local rpc = setmetatable({
    fd = fd,
    watch = assert(core.descriptor(fd)),
    options = options or {},
    ended = Future.new(),
    unsent = {},
    calls = {},
    last_call = 0,
  }, Rpc)
  core.fiber(listen, rpc)
  return rpc
end

return Rpc
