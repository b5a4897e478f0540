--- Tracebacks as a user needs them: their own frames, without the machinery on either side.
local traceback = {}

local MAX_FRAMES = 20 -- past this, Lua abridges a traceback by itself
local DEEP = 5000 -- calls; an endless recursion makes up to a million
local OUR_SOURCE = debug.getinfo(1, "S").source:match "^(.*)internal/fiber/traceback%.lua$"

---True for Tidewheel's own Lua code.
---@param frame { source: string }
---@return boolean
function traceback.is_ours(frame) return frame.source:sub(1, #OUR_SOURCE) == OUR_SOURCE end

---@param frame { source: string, currentline: integer }
---@return boolean
function traceback.is_users(frame) return frame.currentline > 0 and not traceback.is_ours(frame) end

---@param thread thread
---@return boolean
function traceback.is_deep(thread) return debug.getinfo(thread, DEEP, "") ~= nil end

---As `debug.traceback`, which walks a stack some twenty times to find its far end. Of a deep stack
---this reads only the near end.
---@param thread thread
---@param level integer
---@return string
function traceback.text(thread, level)
  if thread == coroutine.running() then level = level + 1 end
  if not traceback.is_deep(thread) then return (debug.traceback(thread, nil, level)) end
  local lines = { "stack traceback:" }
  for depth = level, level + MAX_FRAMES // 2 do
    local frame = debug.getinfo(thread, depth, "Sln")
    local line = frame.currentline > 0 and ":" .. frame.currentline or ""
    local name = frame.name and ("function '%s'"):format(frame.name) or "a function"
    lines[#lines + 1] = ("%s%s: in %s"):format(frame.short_src, line, name)
  end
  lines[#lines + 1] = ("... (the stack is over %d calls deep)"):format(DEEP)
  return table.concat(lines, "\n\t")
end

local function has_method(object, frame) return object[frame.name] == frame.func end

---Whether the function at `level` is a method that was called with a dot, and so without its
---object. Finding out after the failure spares every method a check of its own.
local function lacks_colon(err, level)
  local frame = debug.getinfo(level + 1, "Snf")
  if type(err) ~= "string" or frame.namewhat ~= "field" or err:find "colon" then return false end
  if frame.what == "C" then
    local wanted = err:match "bad argument #1 to '[%w_.]+' %(([%w.]+) expected"
    return wanted == "connection" or wanted == "object" or (wanted or ""):find "^tw%." ~= nil
  end
  local name, first = debug.getlocal(level + 1, 1)
  return name == "self" and select(2, pcall(has_method, first, frame)) ~= true
end

---Frames of ours that led to an accident are kept, and all of them if none is the user's.
---@param err any
---@param level integer # of the function that raised it
---@return string
function traceback.of(err, level)
  level = level + 1
  local thread = coroutine.running()
  local inner, outer
  for depth = level, level + MAX_FRAMES do
    local frame = debug.getinfo(depth, "Sl")
    if not frame then break end
    if traceback.is_users(frame) then
      inner, outer = inner or depth, frame
    end
  end
  if not inner then return (traceback.text(thread, level)) end

  local called = math.max(inner - 1, level)
  local no_colon = called < inner and lacks_colon(err, called)
  local is_deliberate = debug.getinfo(level, "f").func == error
  local text = traceback.text(thread, (no_colon or is_deliberate) and called or level)
  if not debug.getinfo(level + MAX_FRAMES, "") then
    local place = ("\n\t%s:%d:"):format(outer.short_src, outer.currentline)
    text = text:match("^.*" .. place:gsub("%p", "%%%0") .. "[^\n]*") or text
  end
  if not no_colon then return text end
  local name = debug.getinfo(called, "n").name
  return ("call it with a colon: x:%s(), not x.%s()\n%s"):format(name, name, text)
end

return traceback
