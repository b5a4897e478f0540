--- NNTP ends every line with CRLF, and bodies are stored that way, ready to send. A sender's lines
--- end with LF, and a CR before it is part of the line, as in a patch to a file with CRLF lines.
--- A short note beside the stored body says which lines those are, so the way back is exact.
---
--- The note lists the lengths of runs of lines: those without a CR of their own, those with, and so
--- on by turns. It ends with "!" if the last line has no LF. For most bodies it is empty.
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
function line_ends.to_lf(text) return (text:gsub("\r\n", "\n")) end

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

---@param body string # in CRLF lines, not dot-stuffed
---@param note string
---@return string body # as the sender wrote it
function line_ends.restore(body, note)
  local pieces, at = {}, 1
  for count in note:gmatch "%d+" do
    local start = at
    for _ = 1, tonumber(count) do
      at = (body:find("\n", at, true) or #body) + 1
    end
    local run = body:sub(start, at - 1)
    pieces[#pieces + 1] = #pieces % 2 == 1 and run or line_ends.to_lf(run)
  end
  body = table.concat(pieces) .. line_ends.to_lf(body:sub(at))
  return note:sub(-1) == "!" and body:sub(1, -2) or body
end

return line_ends
