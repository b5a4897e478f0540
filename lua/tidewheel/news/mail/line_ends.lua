--- NNTP ends every line with CRLF, and bodies are stored that way, ready to send. A sender's lines
--- end with LF, and a CR before it is part of the line, as in a patch to a file with CRLF lines.
--- A short note beside the stored body says which lines those are, so the way back is exact.
---
--- The note lists the lengths of runs of lines: those without a CR of their own, those with, and so
--- on by turns. It ends with "!" if the last line has no LF. For most bodies it is empty.
local mail = require "tidewheel.core.mail"

local line_ends = {}

---The note of an article that was stored before there were notes.
line_ends.UNKNOWN = "?"

local CR = 13

---Whether a message was saved or sent with CRLF for LF: the line after its head has one, and so has
---each line of its body. The last is not looked at, since a program that files mail may add it.
local function is_crlf(text)
  if not text:find("\r", 1, true) then return false end
  local crlf, lf = text:find("\n\r\n", 1, true), text:find("\n\n", 1, true)
  if not crlf or lf and lf < crlf then return false end
  return (select(2, text:find("[^\r]\n", crlf)) or #text) == #text
end

---@param text string
---@return string # less one CR at the end of each line
function line_ends.to_lf(text)
  -- The scanner is many times faster, but leaves the CRLF of a line that ends in a CR of its own.
  return text:find("\r\r\n", 1, true) and text:gsub("\r\n", "\n") or mail.to_lf(text)
end

---A message with LF for its line ends, whichever it came with.
---@param text string
---@return string
function line_ends.clean(text) return is_crlf(text) and line_ends.to_lf(text) or text end

---@param body string # as the sender wrote it
---@return string note
function line_ends.note(body)
  local runs, length = {}, 0
  if body:find("\r", 1, true) then
    for at in (body .. "\n"):gmatch "()\n" do
      if (body:byte(at - 1) == CR) ~= (#runs % 2 == 1) then
        runs[#runs + 1], length = length, 0
      end
      length = length + 1
    end
    runs[#runs + 1] = #runs % 2 == 1 and length or nil
  end
  return table.concat(runs, " ") .. ((body:byte(-1) or 10) ~= 10 and "!" or "")
end

---Gives a body back as its sender wrote it, from pieces of its CRLF lines that are cut anywhere.
---@param note string
---@return fun(piece: string, is_last: boolean): string
function line_ends.restorer(note)
  local next_run, left, held = note:gmatch "%d+", 0, ""
  local has_cr = true ---@type any
  return function(piece, is_last)
    piece = held .. piece
    held = not is_last and piece:byte(-1) == CR and "\r" or ""
    local runs, at, size = {}, 1, #piece - #held
    while at <= size do
      while left == 0 do
        local count = next_run()
        left, has_cr = count and tonumber(count, 10) or math.maxinteger, count and not has_cr
      end
      local start = at
      while left > 0 and at <= size do
        local stop = left < math.maxinteger and piece:find("\n", at, true)
        at, left = (stop or size) + 1, stop and left - 1 or left
      end
      local run = piece:sub(start, at - 1)
      runs[#runs + 1] = has_cr and run or line_ends.to_lf(run)
    end
    piece = table.concat(runs)
    return is_last and note:sub(-1) == "!" and piece:sub(1, -2) or piece
  end
end

---@param body string # in CRLF lines, not dot-stuffed
---@param note string
---@return string body # as the sender wrote it
function line_ends.restore(body, note) return line_ends.restorer(note)(body, true) end

return line_ends
