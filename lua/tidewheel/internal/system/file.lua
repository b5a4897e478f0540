--- `tw.read_file` and `tw.write_file`: whole files, without blocking the loop.
local binding = require "tidewheel.core.file"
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
  return binding.write(path, content, settings.mode, settings.sync)
end

return file
