--- Taps and the log, as they come. Neither ever waits for the prompt: what it misses is counted.
local core = require "tidewheel.core"
local log = require "tidewheel.log"
local look = require "tidewheel.repl.look"
local printable = require("tidewheel.core.log").printable
local probe = require "tidewheel.core.probe"
local show = require "tidewheel.repl.show"

local watch = {}

local TAP_INTERVAL, MAX_LINES, MAX_LINE = 20, 40, 400

local function describe(id, record)
  local prefix, lines, shown = ("%d %s "):format(id, record.outgoing and ">" or "<"), {}, 0
  for line in record.bytes:gmatch "[^\n]*\n?" do
    if #lines == MAX_LINES then break end
    lines[#lines + 1] = prefix .. show.escape(line:sub(1, MAX_LINE))
    shown = shown + math.min(#line, MAX_LINE)
    if #line > MAX_LINE then lines[#lines] = lines[#lines] .. "..." end
  end
  if shown < record.size then
    lines[#lines + 1] = ("%s(%d of %d bytes are shown)"):format(prefix, shown, record.size)
  end
  return table.concat(lines, "\n")
end

---@async
---@param session tw.Session
local function relay(session, conn, id, tap)
  local _tap <close> = tap
  repeat
    core.await_sleep(TAP_INTERVAL)
    local is_open = probe.connection(conn)
    local records, dropped = tap:take()
    for _, record in ipairs(records) do
      session:say_patiently(describe(id, record), record.outgoing and "sent" or "received")
    end
    if dropped > 0 then
      local text = "%d: the tap dropped %d bytes, as the prompt could not keep up"
      session:say_patiently(text:format(id, dropped), "notice")
    end
  until not is_open
  session.taps[id] = nil
  session:say(("%d closed"):format(id), "notice")
end

---@param session tw.Session
---@param conn tw.Connection
function watch.tap(session, conn)
  local id = look.id_of(conn)
  session.taps[id] = session.taps[id] or core.fiber(relay, session, conn, id, probe.tap(conn))
end

---@param session tw.Session
---@param id? integer # all of them by default
function watch.untap(session, id)
  if id and not session.taps[id] then error(("connection %s has no tap"):format(id), 0) end
  for tapped, fiber in pairs(session.taps) do
    if tapped == (id or tapped) then
      session.taps[tapped] = nil
      fiber:cancel()
    end
  end
end

---@type table<tw.Session, integer> # the least rank that each wants
local followers = {}

local function pass_on(level, message)
  for session, rank in pairs(followers) do
    if log.RANKS[level] >= rank then
      session:say(level .. " " .. printable(message), level == "error" and "error" or "log")
    end
  end
end

---@param session tw.Session
---@param level tw.LogLevel|"off"
function watch.log(session, level)
  if level ~= "off" and not log.RANKS[level] then
    error("the level is one of debug, info, warn, error and off", 0)
  end
  followers[session] = log.RANKS[level]
  log.follower = next(followers) and pass_on or nil
end

return watch
