--- The prompt's input and output. All text from a worker passes through here and is made printable:
--- it may hold what clients sent, which must never reach a terminal as control sequences.
local disk = require "tidewheel.core.disk"
local printable = require("tidewheel.core.log").printable
local tw = require "tidewheel"

local terminal = {}

local COLOURS =
  { error = "31", notice = "33", received = "36", sent = "32", log = "2", table = "1" }
local FIRST_LINE_ONLY = { notice = true, table = true }
local MAX_MATCHES, WIDTH = 100, 80

local editor, history_path
local prompt ---@type fun(): string
local editing = false

local function wants_colour(fd)
  return disk.is_terminal(fd) and (os.getenv "NO_COLOR" or "") == "" and os.getenv "TERM" ~= "dumb"
end

---@param text string
---@return string
function terminal.clean(text)
  return (text:gsub("[^\n\t]+", function(run) return printable(run) end))
end

---The same value, with an escape for each control that JSON leaves raw. Those are past "~".
---@param json string
---@return string
function terminal.clean_json(json)
  return (json:gsub("[\127-\255]+", function(run) return printable(run, true) end))
end

---Shows the prompt again, if a line is being typed.
function terminal.redraw()
  if not (editing and editor) then return end
  io.stdout:write "\r\27[K"
  editor.redraw(prompt())
end

---@param text string
---@param style? string
---@param aside? boolean # to standard error
function terminal.write(text, style, aside)
  text = terminal.clean(text)
  if COLOURS[style] and wants_colour(aside and 2 or 1) then
    local first, rest = text:match(FIRST_LINE_ONLY[style] and "^([^\n]*)(.*)$" or "^(.*)()$")
    text = ("\27[%sm%s\27[0m%s"):format(
      COLOURS[style],
      first,
      FIRST_LINE_ONLY[style] and rest or ""
    )
  end
  if editing and editor then io.stdout:write("\r\27[K"):flush() end
  local stream = aside and io.stderr or io.stdout
  if not (stream:write(text, "\n") and stream:flush()) then
    if editor then editor.finish() end
    os.exit(1) -- nobody reads us any more
  end
  terminal.redraw()
end

---Turns line editing on, where there is a terminal and libedit.
function terminal.open()
  local loaded, module = pcall(require, "tidewheel.core.editor")
  editor = loaded and disk.is_terminal(1) and module or nil
  local home = os.getenv "HOME"
  history_path = os.getenv "TIDEWHEEL_HISTORY" or home and home .. "/.tidewheel_history" or ""
  if editor then editor.load(history_path) end
end

local function common_start(words)
  local first, last, length = words[1], words[#words], 0
  while length < #first and first:byte(length + 1) == last:byte(length + 1) do
    length = length + 1
  end
  return first:sub(1, length)
end

---@param matches string[] # sorted
local function offer(matches, word)
  if not matches[1] then return end
  local common = common_start(matches)
  if #common > #word or #matches == 1 then return editor.type(common:sub(#word + 1)) end
  local lines = { "" }
  for i = 1, math.min(#matches, MAX_MATCHES) do
    if #lines[#lines] + #matches[i] >= WIDTH then lines[#lines + 1] = "" end
    lines[#lines] = lines[#lines] .. matches[i] .. "  "
  end
  if #matches > MAX_MATCHES then
    lines[#lines + 1] = ("and %d more"):format(#matches - MAX_MATCHES)
  end
  terminal.write(table.concat(lines, "\n"))
end

---@async
local function edit(complete)
  local _resizes <close> = assert(tw.signal("WINCH", terminal.redraw))
  editor.begin(prompt())
  while true do
    tw.await_read(0)
    local event, text = editor.key()
    if event == "end" then return nil end
    if event == "complete" then offer(complete(text)) end
    if event == "line" then
      if text:find "%S" then editor.remember(text) end
      editor.save(history_path)
      return text
    end
  end
end

---Standard input is read unbuffered, so that its readiness is the truth.
---@async
---@return string? line
function terminal.read_plain()
  io.stdin:setvbuf "no"
  tw.await_read(0)
  local line = io.stdin:read "l"
  return line and line:gsub("^\239\187\191", ""):gsub("\r$", "") or nil
end

local EDITING = setmetatable({}, {
  __close = function()
    editing = false
    if editor then editor.finish() end
  end,
})

---@async
---@param get_prompt fun(): string
---@param complete async fun(text: string): string[], string
---@return string? line # nil at the end of input
function terminal.read(get_prompt, complete)
  prompt, editing = function() return terminal.clean(get_prompt()) end, true
  local _editing <close> = EDITING
  if editor then return edit(complete) end
  io.stderr:write(prompt())
  return terminal.read_plain()
end

return terminal
