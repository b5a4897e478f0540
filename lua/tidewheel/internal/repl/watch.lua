--- Taps and the log, as they come. Neither ever waits for the prompt: what it misses is counted.
local core = require "tidewheel.core"
local frames = require "tidewheel.core.frame"
local log = require "tidewheel.log"
local look = require "tidewheel.internal.repl.look"
local printable = require("tidewheel.core.log").printable
local probe = require "tidewheel.core.probe"
local show = require "tidewheel.internal.repl.show"
local wire = require "tidewheel.core.websocket"

local watch = {}

local TAP_INTERVAL, MAX_LINES, MAX_LINE = 20, 40, 400
local PARTIAL = "%s(%d of %d bytes are shown)"
local KINDS = { [1] = "text", [2] = "binary", [8] = "close", [9] = "ping", [10] = "pong" }
local COMPRESSED, MAX_MESSAGE = 0x40, 64 * 1024

---A line for each message, unmasked and inflated. A tap may begin, or drop bytes, in the middle of
---a frame, so each record is read alone.
---@return string[]? # nil unless the record holds whole messages
local function describe_messages(prefix, record, ws)
  local masked = record.outgoing == (ws["tw.is_client"] or false)
  local reader, lines, offset = wire.reader(MAX_MESSAGE, masked, ws["tw.window_bits"] ~= nil), {}, 0
  while offset < record.size do
    local after, payload, opcode = wire.scan(record.bytes, reader, offset)
    if payload and opcode & COMPRESSED ~= 0 then
      payload = require("tidewheel.core.zlib").inflate_message(payload, MAX_MESSAGE) or false
    end
    if not (after and payload) then return nil end
    offset = after
    lines[#lines + 1] = prefix
      .. KINDS[opcode & ~COMPRESSED]
      .. " "
      .. show.quote(payload, MAX_LINE)
    if #lines == MAX_LINES and offset < record.size then
      lines[#lines + 1] = PARTIAL:format(prefix, offset, record.size)
      break
    end
  end
  return lines
end

local function prefix_of(id, passed) return ("%d %s "):format(id, passed.outgoing and ">" or "<") end

---@param note tw.FrameNote
local function describe_frame(prefix, note)
  note.is_shown = true
  return prefix .. show.line((note.frame:decode(note.bytes)))
end

---A line for each frame that the handler has read or written.
---@param notes tw.FrameNote[]
---@return string[]? # nil unless the record is just a run of those frames
local function describe_frames(prefix, record, notes)
  local run, offset = {}, 0
  for _, note in ipairs(notes) do
    if note.outgoing == record.outgoing and not note.is_shown and offset < record.size then
      if record.bytes:sub(offset + 1, offset + #note.bytes) == note.bytes then
        run[#run + 1], offset = note, offset + #note.bytes
      end
    end
  end
  if offset < record.size then return nil end
  for i, note in ipairs(run) do
    run[i] = describe_frame(prefix, note)
  end
  return run
end

---@param ws? tw.WebSocket
---@param notes tw.FrameNote[]
local function describe(id, record, ws, notes)
  local prefix, lines, shown = prefix_of(id, record), {}, 0
  local messages = ws and describe_messages(prefix, record, ws)
    or describe_frames(prefix, record, notes)
  if messages then return table.concat(messages, "\n") end
  for line in record.bytes:gmatch "[^\n]*\n?" do
    if #lines == MAX_LINES then break end
    lines[#lines + 1] = prefix .. show.escape(line:sub(1, MAX_LINE))
    shown = shown + math.min(#line, MAX_LINE)
    if #line > MAX_LINE then lines[#lines] = lines[#lines] .. "..." end
  end
  if shown < record.size then lines[#lines + 1] = PARTIAL:format(prefix, shown, record.size) end
  return table.concat(lines, "\n")
end

---@async
---@param session tw.Session
local function say(session, passed, text)
  session:say_patiently(text, passed.outgoing and "sent" or "received")
end

---@async
---@param session tw.Session
local function relay(session, conn, id, tap)
  local _tap <close> = tap
  local ws, pending = look.websocket(conn), {}
  frames.follow(conn, pending)
  local _frames <close> = setmetatable({}, { __close = function() frames.follow(conn, nil) end })
  repeat
    core.await_sleep(TAP_INTERVAL)
    local is_open = probe.connection(conn)
    ws = ws or look.websocket(conn)
    local records, dropped = tap:take()
    local notes = table.move(pending, 1, #pending, 1, {})
    table.move({}, 1, #notes, 1, pending)
    for _, record in ipairs(records) do
      say(session, record, describe(id, record, ws, notes))
    end
    for _, note in ipairs(notes) do -- those that came in pieces, or among other bytes
      if not note.is_shown then say(session, note, describe_frame(prefix_of(id, note), note)) end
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
