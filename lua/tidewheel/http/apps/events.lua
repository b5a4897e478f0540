--- `http.events`: server-sent events (the HTML standard, section 9.2).
local pieces = require "tidewheel.http.message.pieces"
local rules = require "tidewheel.http.apps.rules"
local schema = require "tidewheel.schema"
local tw = require "tidewheel"

local BATCH = 16 * 1024 -- events that are sent together make one piece, up to this size
local COMMENT = ":\n\n"

local check_options = rules.checker("events", {
  heartbeat = schema.duration { default = "15s" },
  retry = schema.duration { usual = "10s" },
})

---@alias tw.SendEvent async fun(data: any, event?: string, id?: string|integer)
---@alias tw.Producer async fun(send: tw.SendEvent)

local function field(name, value)
  if tostring(value):find "[\0\r\n]" then
    error(("an %s must be one line"):format(name == "id" and "event id" or "event name"), 4)
  end
  return name .. ": " .. value .. "\n"
end

---Any of the three line ends would start a new field, so each starts more data.
local function format(data, event, id)
  data = type(data) == "table" and require("tidewheel.json").encode_lossy(data) or tostring(data)
  if data:find("\n", 1, true) or data:find("\r", 1, true) then
    data = data:gsub("\r\n?", "\n"):gsub("\n", "\ndata: ")
  end
  local names = (event and field("event", event) or "") .. (id and field("id", id) or "")
  return names .. "data: " .. data .. "\n\n"
end

---`produce` runs in a fiber of its own, which is cancelled when the client leaves. The stream ends
---when it returns. `send` waits while the client is behind.
---@param produce tw.Producer
---@param options? { heartbeat: any, retry: any }
---@return integer status, tw.Headers headers, tw.Body body
return function(produce, options)
  if not tw.is_callable(produce) then error("http.events needs a function", 2) end
  options = check_options(options)
  local events, producer, failure = tw.channel(1), nil, nil
  local cases = { { events, "get" }, timeout = options.heartbeat or nil }

  local latest = { size = BATCH } -- the batch that was last put

  ---@async
  local function send(data, event, id)
    local text = format(data, event, id)
    if latest.size < BATCH then
      latest[#latest + 1], latest.size = text, latest.size + #text
    else
      local batch = { text, size = #text }
      if events:put(batch) then latest = batch end
    end
  end

  ---@async
  local function run()
    -- A drain ends the stream, and a browser connects again, to the new worker.
    local _hook <close> = tw.on_drain(function() events:shutdown() end)
    local ok, err = xpcall(produce, tw.trace, send)
    failure = not ok and { err, tw.traceback(err) }
    events:shutdown()
  end

  -- Proxies close a stream that is silent, and only a write shows that a client has vanished.
  ---@async
  local function next_piece()
    if not producer then
      producer = tw.fiber(run)
      return options.retry and ("retry: %d\n\n"):format(math.ceil(options.retry)) or ""
    end
    local ready, batch = tw.select(cases)
    if not ready then return COMMENT end
    if batch then
      batch.size = BATCH -- it takes no more
      return table.concat(batch)
    end
    if failure then tw.rethrow(failure[1], failure[2]) end
  end

  local headers = { ["content-type"] = "text/event-stream", ["cache-control"] = "no-store" }
  local body = pieces.closing(
    next_piece,
    events,
    function() return producer and producer:cancel() end
  ) --[[@as table]]
  function body.nudge() events:try_put { COMMENT } end
  return 200, headers, body
end
