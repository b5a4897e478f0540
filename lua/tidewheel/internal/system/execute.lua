--- `tw.execute`: runs a program to its end, and gathers what it prints.
local child = require "tidewheel.internal.system.child"
local core = require "tidewheel.core"
local schema = require "tidewheel.schema"

---@class tw.ExecuteOptions: tw.ChildOptions
---@field input? string
---@field max_output? integer|string # 64 MiB, of both streams together

---@class tw.ExecuteResult: tw.ExitStatus
---@field stdout? string
---@field stderr? string

local OPTIONS = schema.record {
  fields = schema.merge(child.OPTIONS, {
    input = schema.string(),
    max_output = schema.size { default = "64MiB" },
  }),
}

---@async
---@param stdin tw.Connection
local function feed(stdin, input)
  stdin:write(input) -- the child is free to ignore it
  stdin:close()
end

---@async
---@param process tw.Child
---@param stream tw.Connection
local function gather(process, stream, budget)
  local pieces = {}
  for piece in function() return stream:read_some() end do
    pieces[#pieces + 1] = piece
    budget.left = budget.left - #piece
    if budget.left < 0 then return process:close() end
  end
  return table.concat(pieces)
end

---A program that ran and failed is a result whose `ok` is false.
---@async
---@param argv (string|number)[]
---@param options? tw.ExecuteOptions
---@return tw.ExecuteResult? result
---@return string? message
---@return string? code
local function execute(argv, options)
  options = schema.check(OPTIONS, options or {}) --[[@as tw.ExecuteOptions]]
  local limit = options.max_output
  if options.input and options.stdin then error("execute: give input or stdin, not both", 2) end
  local piped = { stdin = options.input and "pipe", stdout = "pipe", stderr = "pipe" }
  local settings = schema.merge(piped, options)
  settings.input, settings.max_output = nil, nil

  local process <close>, problem, code = child.start(argv, settings)
  if not process then return nil, problem, code end
  local budget = { left = limit }
  if process.stdin then process.stdin:spawn(feed, process.stdin, options.input or "") end
  local errors = process.stderr and core.fiber(gather, process, process.stderr, budget)
  local stdout = process.stdout and gather(process, process.stdout, budget)
  local stderr = errors and errors:await()
  local status = process:await()
  if budget.left < 0 then
    return nil, ("%s printed more than %d bytes"):format(argv[1], limit), "too_long"
  end
  return {
    ok = status.ok,
    code = status.code,
    signal = status.signal,
    stdout = stdout,
    stderr = stderr,
  }
end

return execute
