--- Connections that were neither accepted nor dialled: pipes, socket pairs, adopted descriptors.
local core = require "tidewheel.core"
local protocol = require "tidewheel.protocol"
local readiness = require "tidewheel.readiness"
local schema = require "tidewheel.schema"
local system = require "tidewheel.core.system"

local pipes = {}

---@class tw.AdoptOptions
---@field protocol? tw.Handler # steps the connection as a listener would
---@field limits? tw.Limits
---@field outgoing? boolean # `start_tls` takes the client's part
---@field [string] any # the protocol's own

---A passive connection within one machine may be silent for as long as it likes.
local function profile_for(options)
  if options.tls then error("tls is not an option here: use start_tls", 0) end
  if not options.protocol then
    local limits = schema.merge({ idle_timeout = false, line_timeout = false }, options.limits)
    options = schema.merge(options, { limits = limits })
  end
  local rest = schema.merge(options)
  rest.outgoing = nil
  return (protocol.bind(options.protocol, rest, options.outgoing))
end

local PLAIN, OUTGOING = profile_for {}, profile_for { outgoing = true }

---@param options? tw.AdoptOptions
---@return tw.Profile
function pipes.profile(options) return options and profile_for(options) or PLAIN end

---Makes a connection of a stream socket, pipe or terminal, which becomes non-blocking. A number
---is taken over, and closes with the connection. Any other handle stays yours, and is copied.
---@param handle tw.Handle
---@param options? tw.AdoptOptions
---@return tw.Connection? conn
---@return string? message
---@return string? code
function pipes.adopt(handle, options)
  local profile = pipes.profile(options)
  local fd = readiness.descriptor_of(handle)
  if not fd then error("adopt: the handle is closed", 2) end
  if math.type(handle) then return core.adopt(fd, profile) end

  local copy, problem, code = system.duplicate(fd)
  if not copy then return nil, problem, code end
  local conn
  conn, problem, code = core.adopt(copy, profile)
  if conn then return conn end
  system.close(copy)
  return nil, problem, code
end

local function adopt_both(make, first_profile, second_profile)
  local first, second, code = make()
  if not first then return nil, second, code end
  return assert(core.adopt(first, first_profile)), assert(core.adopt(second, second_profile))
end

---@param options? tw.AdoptOptions # for the reader
---@return tw.Connection? reader
---@return tw.Connection|string writer # or the message
---@return string? code
function pipes.pipe(options) return adopt_both(system.pipe, pipes.profile(options), PLAIN) end

---@param options? tw.AdoptOptions # for the server
---@return tw.Connection? client
---@return tw.Connection|string server # or the message
---@return string? code
function pipes.socket_pair(options)
  return adopt_both(system.socket_pair, OUTGOING, pipes.profile(options))
end

return pipes
