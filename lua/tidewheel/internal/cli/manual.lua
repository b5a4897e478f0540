--- `tidewheel manual`: the man page, made from the parser so that the two cannot differ.

local INTRODUCTION = [[
.SH DESCRIPTION
Tidewheel serves HTTP, NNTP and protocols of your own from one configuration file, which is Lua.
A master process holds the listening sockets and supervises the workers that run the handlers.
]]

local ENDING = [[
.SH EXIT STATUS
0 on success, and otherwise not 0, with the cause on standard error.
.SH ENVIRONMENT
.TP
.B TIDEWHEEL_IO
How sockets are watched: ring (the default on Linux: epoll, with io_uring if allowed), epoll,
kqueue (the default on macOS and FreeBSD) or poll.
.TP
.BR LUA_PATH ", " LUA_CPATH
Where to find further Lua modules.
.SH SEE ALSO
The manual is in share/doc/tidewheel under the installation's prefix.
config.md lists every setting.
]]

local function roff(text)
  return (
    text:gsub("\\", "\\e"):gsub("%-", "\\-"):gsub("`(.-)`", "\\fB%1\\fR"):gsub("^[.']", "\\&%0")
  )
end

local function bold(text) return "\\fB" .. roff(text) .. "\\fR" end

local function visible(elements)
  local shown = {}
  for _, element in ipairs(elements) do
    if not element._hidden then shown[#shown + 1] = element end
  end
  return shown
end

local function write_entry(label, element)
  local choices = element._choices and " One of: " .. table.concat(element._choices, ", ") .. "."
  io.write(".TP\n", label, "\n", roff((element._description or "") .. (choices or "")), "\n")
end

local function write_parameters(parser)
  for _, argument in ipairs(visible(parser._arguments)) do
    write_entry("\\fI" .. roff(argument._name) .. "\\fR", argument)
  end
  for _, option in ipairs(visible(parser._options)) do
    if option._name ~= "-h" or not parser._parent then
      write_entry(bold(table.concat(option._aliases, ", ")), option)
    end
  end
end

local function write_commands(parser)
  for _, command in ipairs(visible(parser._commands)) do
    if not command._commands[1] then
      local usage = command:get_usage():gsub("^Usage: ", ""):gsub("%s+%[%-h%]", ""):gsub("%s+", " ")
      io.write('.SS "', roff(usage), '"\n', roff(command._description), "\n")
      write_parameters(command)
    end
    write_commands(command)
  end
end

---@type tw.Command
return {
  summary = "Print the man page, in roff.",

  declare = function() end,

  run = function(_, parser)
    io.write(('.TH TIDEWHEEL 1 "" "tidewheel %s"\n'):format((require "tidewheel.core.version")))
    local purpose = parser._description:gsub("^.", string.lower):gsub("%.$", "")
    io.write(".SH NAME\ntidewheel \\- ", roff(purpose), "\n")
    io.write(".SH SYNOPSIS\n.B tidewheel\n.I command\n.RI [ argument ...]\n", INTRODUCTION)
    io.write ".SH OPTIONS\n"
    write_parameters(parser)
    io.write ".SH COMMANDS\n"
    write_commands(parser)
    io.write(ENDING)
  end,
}
