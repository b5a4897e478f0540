--- Connections that were neither accepted nor dialled: pipes, socket pairs, adopted descriptors.
local core = require "tidewheel.core"
local protocol = require "tidewheel.internal.net.protocol"
local readiness = require "tidewheel.internal.fiber.readiness"
local schema = require "tidewheel.schema"
local system = require "tidewheel.core.system"

local pipes = {}

---@class tw.AdoptOptions
---@field protocol? tw.Handler # steps the connection as a listener would
---@field limits? tw.Limits
---@field outgoing? boolean # `start_tls` takes the client's part
---@field [string] any # the protocol's own

---A passive connection within one machine may be silent for as long as it likes.
local function policy_for(options)
  if options.tls then error("tls is not an option here: use start_tls", 0) end
  if not options.protocol then
    local limits = schema.merge({ idle_timeout = false, line_timeout = false }, options.limits)
    options = schema.merge(options, { limits = limits })
  end
  local rest = schema.merge(options)
  rest.outgoing = nil
  return (protocol.bind(options.protocol, rest, options.outgoing))
end

local PLAIN, OUTGOING = policy_for {}, policy_for { outgoing = true }

---@param options? tw.AdoptOptions
---@return tw.Policy
function pipes.policy(options) return options and policy_for(options) or PLAIN end

---Descriptors, and the connections made of them, that are closed unless they are handed over. A
---slot is set to false beforehand, so that no failure can come between opening one and noting it.
local Ends = {}
Ends.__index = Ends
pipes.Ends = Ends

function Ends:__close()
  for _, held in pairs(self) do
    if math.type(held) then
      system.close(held)
    elseif held then
      held:abort()
    end
  end
end

---@param slot integer
---@param policy tw.Policy
function Ends:adopt(slot, policy)
  local conn, problem, code = core.adopt(self[slot], policy)
  local was_taken = conn or code == "no_memory" or code == "no_descriptors"
  if was_taken then self[slot] = conn or false end
  return conn, problem, code
end

---@param ... any # is returned
function Ends:hand_over(...)
  for slot in pairs(self) do
    self[slot] = false
  end
  return ...
end

---Makes a connection of a stream socket, pipe or terminal. A number is taken over, and closes with
---the connection. Any other handle stays yours, and is copied.
---@param handle tw.Handle
---@param options? tw.AdoptOptions
---@return tw.Connection? conn
---@return string? message
---@return string? code
function pipes.adopt(handle, options)
  local policy = pipes.policy(options)
  local fd = readiness.descriptor_of(handle)
  if not fd then error("adopt: the handle is closed", 2) end
  if math.type(handle) then
    system.unshare(fd)
    return core.adopt(fd, policy)
  end

  local ends <close> = setmetatable({ false }, Ends) ---@type table
  local copy, problem, code = system.duplicate(fd)
  if not copy then return nil, problem, code end
  ends[1] = copy
  system.unshare(copy)
  local conn, why, its_code = ends:adopt(1, policy)
  if not conn then return nil, why, its_code end
  return ends:hand_over(conn)
end

local function adopt_both(make, ...)
  local ends <close> = setmetatable({ false, false }, Ends)
  local first, second, code = make()
  if not first then return nil, second, code end
  ends[1], ends[2] = first, second
  for slot = 1, 2 do
    local conn, problem, its_code = ends:adopt(slot, (select(slot, ...)))
    if not conn then return nil, problem, its_code end
  end
  return ends:hand_over(ends[1], ends[2])
end

---@param options? tw.AdoptOptions # for the reader
---@return tw.Connection? reader
---@return tw.Connection|string writer # or the message
---@return string? code
function pipes.pipe(options) return adopt_both(system.pipe, pipes.policy(options), PLAIN) end

---@param options? tw.AdoptOptions # for the server
---@return tw.Connection? client
---@return tw.Connection|string server # or the message
---@return string? code
function pipes.socket_pair(options)
  return adopt_both(system.socket_pair, OUTGOING, pipes.policy(options))
end

return pipes
