--- Feeds a handler seeded conversations of valid and broken frames, and reports the first that
--- makes it fail.
local samples = require "tidewheel.frame.samples"
local schema = require "tidewheel.schema"

local MOST_FRAMES = 6

---@class tw.FuzzOptions
---@field seed? integer # 1
---@field rounds? integer # connections; 200
---@field opening? any[] # values that each connection starts with, such as a login
---@field examples? any[] # values that the handler knows; they are sent as they are, and varied

local fuzz = {}

fuzz.OPTIONS = schema.record {
  fields = {
    seed = schema.integer { default = 1 },
    rounds = schema.integer { min = 1, default = 200 },
    opening = schema.list { of = schema.any() },
    examples = schema.list { of = schema.any() },
  },
}

---An example, a variation that the frame can hold, or a frame made from the description alone.
---@param sampler tw.Sampler
---@param frame tw.Frame
local function valid_frame(sampler, frame, examples)
  local kind = examples[1] ~= nil and sampler:random(1, 3) or 3
  if kind == 3 then return (sampler:valid(frame)) end
  local example = examples[sampler:random(1, #examples)]
  local fits, bytes = pcall(frame.encode, frame, kind == 1 and example or sampler:varied(example))
  return fits and bytes or frame:encode(example)
end

---Half of the conversations end in a damaged frame.
---@param sampler tw.Sampler
---@param frame tw.Frame
---@param options tw.FuzzOptions
local function conversation(sampler, frame, options)
  local frames = {}
  for i, value in ipairs(options.opening or {}) do
    frames[i] = frame:encode(value)
  end
  for _ = 1, sampler:random(1, MOST_FRAMES) do
    frames[#frames + 1] = valid_frame(sampler, frame, options.examples or {})
  end
  if sampler:random(0, 1) == 1 then frames[#frames] = sampler:damaged(frames[#frames]) end
  return table.concat(frames)
end

---Bytes as a Lua string that can be pasted into a test.
local function literal(bytes)
  local function escape(byte) return ("\\x%02X"):format(byte:byte()) end
  return '"' .. bytes:gsub('[%c"\\\128-\255]', escape) .. '"'
end

---@async
---@param test tw.Test
---@param server tw.TestServer
---@param frame tw.Frame
---@param options? tw.FuzzOptions
function fuzz.run(test, server, frame, options)
  options = schema.check(fuzz.OPTIONS, options or {})
  local sampler = samples.new(options.seed)
  for round = 1, options.rounds do
    local input, logged = conversation(sampler, frame, options), #test.log
    server:exchange(input)
    local failure = test:unexpected_error(logged + 1)
    if failure then
      local text = "in round %d of seed %d, the input %s made the handler fail: %s"
      error(text:format(round, options.seed, literal(input), failure), 0)
    end
  end
end

return fuzz
