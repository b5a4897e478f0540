--- The table of commands. Each is keyed by its syntax, from which come the checks on its line and
--- its entry in HELP: KEYWORDS, then arguments, [optional] ones, and `...` for all the rest.
local admit = require("tidewheel").admit
local next_word = require("tidewheel.core.mail").word

local commands = {}

---Returns a status line and perhaps a block, as for `reply.send`; or nothing, if it has answered.
---@alias tw.nntp.Command async fun(conn: tw.Nntp, ...: string): string?, string?, any

commands.TOO_LONG = "501 Line too long"

---How far a command's line may pass the limit. SASL needs that (RFC 4643 section 2.4.1).
local ALLOWANCES = { ["AUTHINFO SASL"] = 1024 }
commands.LONGEST_ALLOWANCE = ALLOWANCES["AUTHINFO SASL"]

---What an overloaded worker answers, if not 403. A feed's stream is never refused: TCP paces it.
local WHEN_BUSY =
  { IHAVE = "436 Busy; try again later", CHECK = false, TAKETHIS = false, QUIT = false }

---The root of a tree by keyword: LIST is a command, and has ACTIVE among its variants.
local tree = { variants = {} }
local syntaxes = {}

---@param definitions table<string, tw.nntp.Command>
function commands.add(definitions)
  for syntax, run in pairs(definitions) do
    local name, parameters = syntax:match "^([%u. ]*%u) ?(.*)"
    local command = tree
    for keyword in name:gmatch "%S+" do
      command.variants = command.variants or {}
      command.variants[keyword] = command.variants[keyword] or {}
      command = command.variants[keyword]
    end
    command.name, command.run, command.usage = name, run, "501 Usage: " .. syntax
    command.least = select(2, parameters:gsub("%b[]", ""):gsub("%S+", ""))
    command.most = select(2, parameters:gsub("%S+", ""))
    command.takes_rest = parameters:find "%.%.%.%]*$"
    command.allowance = ALLOWANCES[name] or 0
    syntaxes[#syntaxes + 1] = syntax
  end
  table.sort(syntaxes)
end

---@return string # every command's syntax, a line each
function commands.summary() return table.concat(syntaxes, "\r\n") .. "\r\n" end

---Follows the line's keywords as far as they lead. Returns the command, and where they end.
local function find(line)
  local command, at = tree, 1
  while command.variants do
    local word, after = next_word(line, at)
    local variant = word and (command.variants[word] or command.variants[word:upper()])
    if not variant then break end
    command, at = variant, after
  end
  return command, at
end

commands.find = find

---@return string[]? arguments # nil if there are too few or too many
local function split(command, line, at)
  local arguments = { nil, nil } -- room for as many as most commands have
  for index = 1, command.most do
    local word, after = next_word(line, at)
    if not word then return index > command.least and arguments or nil end
    if index == command.most and command.takes_rest then
      word, after = line:sub(after - #word), #line + 1
    end
    arguments[index], at = word, after
  end
  return (at > #line or not next_word(line, at)) and arguments or nil
end

---A web page can make a browser send any lines to a port on loopback, after an HTTP head.
---@param conn tw.Nntp
local function answer_unknown(conn, line)
  if line:find "^Host: " then return conn:close() end
  return line:find "[^ \t]" and "500 Unknown command" or nil
end

---@async
---@param conn tw.Nntp
---@param line string
---@param max_line integer
---@param command table # with `at`, what `commands.find` gives for the line
---@return string? status, string? text, any rest
function commands.run(conn, line, max_line, command, at)
  -- An article follows TAKETHIS whatever is wrong with its line, and must not pass for commands.
  local too_long = #line > max_line + (command.allowance or 0) and command.name ~= "TAKETHIS"
  if too_long then return commands.TOO_LONG end
  if command == tree then return answer_unknown(conn, line) end
  if not command.run then return "501 Unknown variant; see HELP" end
  local arguments = split(command, line, at)
  if not arguments then return command.usage end
  local refusal = WHEN_BUSY[command.name]
  if refusal ~= false and not admit() then return refusal or "403 Busy; try again later" end
  return command.run(conn, table.unpack(arguments))
end

---Whether a line may be acted on while earlier ones await their answers.
---@param line? string
---@return boolean
function commands.streams(line)
  local name = line and find(line).name
  return name == "CHECK" or name == "TAKETHIS"
end

---A line as it may be logged: without credentials, or what may be some, sent in the wrong place.
---@param line string
---@return string
function commands.redact(line)
  local command = find(line)
  if not command.name then return "(unknown command)" end
  return command.name:find "^AUTHINFO" and command.name .. " ****" or line
end

return commands
