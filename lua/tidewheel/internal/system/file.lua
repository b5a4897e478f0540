--- `tw.read_file` and `tw.write_file`: whole files, without blocking the loop.
local binding = require "tidewheel.core.file"
local core = require "tidewheel.core"
local schema = require "tidewheel.schema"

local file = {}

local function octal(digits)
  return digits:find "^[0-7]?[0-7][0-7][0-7]$" and tonumber(digits, 8) or nil,
    'must be octal digits, such as "640"'
end

local READ = schema.record { fields = { max_size = schema.size { default = "256MiB" } } }
local WRITE = schema.record {
  fields = { mode = schema.string { check = octal }, sync = schema.boolean { default = true } },
}
local READ_DEFAULTS, WRITE_DEFAULTS = schema.check(READ, {}), schema.check(WRITE, {})

---@async
---@param path string # of a regular file
---@param options? { max_size: integer|string? } # 256 MiB
---@return string? content
---@return string? message
---@return string? code
function file.read(path, options)
  return binding.read(path, (options and schema.check(READ, options) or READ_DEFAULTS).max_size)
end

---The fiber that makes the last write that was asked for, by path.
---@type table<string, tw.Fiber>
local latest = {}

---A write that has begun goes on though its caller is cancelled, and must not land on a later one.
---So each is made by a fiber of its own, which waits for the one before it.
---@async
---@param turn { path: string, after: tw.Fiber?, wanted: boolean }
local function write_in_turn(turn, ...)
  if turn.after then pcall(turn.after.await, turn.after) end
  turn.after = nil
  local results = turn.wanted and table.pack(pcall(binding.write, turn.path, ...))
  if latest[turn.path] == core.current() then latest[turn.path] = nil end
  return results
end

local Turn = {}

function Turn.__close(turn) turn.wanted = false end

---Replaces the file in one step: a reader, or a crash, finds the old content or the new. Writes to
---one path take effect in the order of their calls.
---@async
---@param path string
---@param content string
---@param options? { mode: string?, sync: boolean? } # the old file's mode; wait for the disk
---@return true? ok
---@return string? message
---@return string? code
function file.write(path, content, options)
  local settings = options and schema.check(WRITE, options) or WRITE_DEFAULTS
  if type(path) ~= "string" or not core.current() then -- misuse, or on an offload thread
    return binding.write(path, content, settings.mode, settings.sync)
  end
  core.check_wait "write_file"
  local turn <close> = setmetatable({ path = path, after = latest[path], wanted = true }, Turn)
  local writer = core.fiber(write_in_turn, turn, content, settings.mode, settings.sync)
  latest[path] = writer
  local results = writer:await()
  if not results[1] then error(results[2], 0) end
  return table.unpack(results, 2, results.n)
end

return file
