--- A child process's output as the body of a reply.
local schema = require "tidewheel.schema"
local tw = require "tidewheel"

local PIECE = 64 * 1024

---@class tw.CommandBody
---@field child tw.Child
---@field name string
---@field spools true
local Command = { __name = "tw.CommandBody" }

---The end of the output is the end of the body only if the child has succeeded.
---@async
---@param body tw.CommandBody
function Command.__call(body)
  local piece, problem, code = body.child.stdout:read_some(PIECE)
  if piece then return piece end
  if code ~= "eof" then error(body.name .. ": " .. problem, 0) end
  local status = body.child:await()
  if status.signal then error(("%s was killed by %s"):format(body.name, status.signal), 0) end
  if not status.ok then error(("%s exited with %s"):format(body.name, status.code), 0) end
end

---@param body tw.CommandBody
function Command.__close(body) body.child:close() end

---@async
---@param body tw.CommandBody
local function await_start(body) return body.child.stdout:peek(1) or Command.__call(body) end

---Starts a program whose output is taken as fast as it comes, and spooled for a slow client.
---Raises if it cannot be started, or fails without output, so that the reply can still be a 500.
---@async
---@param argv (string|number)[]
---@param options? tw.ChildOptions
---@return tw.CommandBody
return function(argv, options)
  local _for_the_client <close> = tw.dispensable()
  local started, problem = tw.child(argv, schema.merge(options, { stdout = "pipe" }))
  if not started then error(problem, 2) end
  local body = setmetatable({ child = started, name = tostring(argv[1]), spools = true }, Command)
  local ok, err = pcall(await_start, body)
  if not ok then
    started:close()
    error(err, 0)
  end
  return body
end
