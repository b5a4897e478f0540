--- LMTP's commands: those of SMTP (RFC 5321 section 4.1.1) as RFC 2033 changes them. Each takes the
--- connection and the rest of the line, and returns its answer. The second codes are RFC 3463's.
local delivery = require "tidewheel.lmtp.delivery"
local recipients = require "tidewheel.lmtp.recipients"
local tw = require "tidewheel"

local OK = "250 2.0.0 OK"
local EXTENSIONS = { "PIPELINING", "ENHANCEDSTATUSCODES", "8BITMIME", "SMTPUTF8" }
local MAIL_PARAMETERS = { ["BODY=7BIT"] = true, ["BODY=8BITMIME"] = true, SMTPUTF8 = true }

---@class tw.lmtp.Mail
---@field sender string # empty for a bounce
---@field [integer] { address: string, route: tw.lmtp.Route } # the recipients that were accepted

---@type table<string, async fun(conn: tw.Lmtp, argument: string): string?>
local commands = {}

---Splits `FROM:<address> PARAMETERS`. A quoted local part may hold ">" and spaces.
---@return string? address # without any source route
---@return string parameters
local function parse_path(argument, keyword)
  local word, path = argument:match "^(%a+): *<(.*)"
  if not word or word:upper() ~= keyword or argument:find "%c" then return nil, "" end
  path = path:gsub("^@[^:>]*:", "")
  local quoted = path:gsub("\\.", "__"):match '^"[^"]*"' or ""
  local rest, parameters = path:match("^([^<> ]*)>(.*)", #quoted + 1)
  return rest and path:sub(1, #quoted) .. rest, parameters
end

local function too_large(conn)
  return ("552 5.3.4 The message is over %d bytes"):format(conn["tw.limits"].max_message)
end

local function offers_tls(conn) return conn["tw.options"].starttls and not conn:is_secure() end

function commands.LHLO(conn, argument)
  if argument == "" then return "501 5.5.4 Say LHLO and your host's name" end
  conn["lmtp.greeted"], conn["lmtp.mail"] = true, nil
  local lines = { conn["tw.options"].server_name, table.unpack(EXTENSIONS) }
  lines[#lines + 1] = offers_tls(conn) and "STARTTLS" or nil
  local size = conn["tw.limits"].max_message or 0 -- RFC 1870: 0 is no limit
  return ("250-%s\r\n250 SIZE %d"):format(table.concat(lines, "\r\n250-"), size)
end

function commands.EHLO() return "500 5.5.1 This is LMTP, not SMTP: say LHLO" end
commands.HELO = commands.EHLO

function commands.MAIL(conn, argument)
  if not conn["lmtp.greeted"] then return "503 5.5.1 Say LHLO first" end
  if conn["lmtp.mail"] then return "503 5.5.1 A message is under way" end
  local sender, parameters = parse_path(argument, "FROM")
  if not sender then return "501 5.1.7 Say MAIL FROM:<address>" end
  for parameter in parameters:upper():gmatch "%S+" do
    local size = tonumber(parameter:match "^SIZE=(%d+)$")
    if not (size or MAIL_PARAMETERS[parameter]) then return "555 5.5.4 Unknown parameter" end
    if size and size > (conn["tw.limits"].max_message or size) then return too_large(conn) end
  end
  conn["lmtp.mail"] = { sender = sender }
  return "250 2.1.0 OK"
end

function commands.RCPT(conn, argument)
  local mail = conn["lmtp.mail"]
  if not mail then return "503 5.5.1 Say MAIL first" end
  local address, parameters = parse_path(argument, "TO")
  if not address or address == "" then return "501 5.1.3 Say RCPT TO:<address>" end
  if parameters:find "%S" then return "555 5.5.4 Unknown parameter" end
  if #mail == conn["tw.limits"].max_recipients then return "452 4.5.3 Too many recipients" end
  local route = recipients.find(conn["lmtp.routes"], address)
  if not route then return "550 5.1.1 No group takes mail for that address" end
  mail[#mail + 1] = { address = address, route = route }
  return "250 2.1.5 OK"
end

---Unlike SMTP's, it is answered once for each recipient (RFC 2033 section 4.2).
---@async
function commands.DATA(conn, argument)
  local mail, limits = conn["lmtp.mail"], conn["tw.limits"]
  if not (mail and mail[1]) then return "503 5.5.1 No recipient has been accepted" end
  if argument ~= "" then return "501 5.5.4 DATA takes no argument" end
  conn["lmtp.mail"] = nil
  conn:write "354 Send the message, and end it with a line of one dot\r\n"
  local max, timeout = limits.max_message or math.maxinteger, limits.message_timeout or nil
  local text, _, failure = tw.within(timeout, conn.read_block, conn, max, limits.max_message_skip)
  if text then return table.concat(delivery.file(conn, mail, text), "\r\n") end
  if failure == "too_long" then return too_large(conn):rep(#mail, "\r\n") end
  conn:close() -- or the rest of the message could pass for commands
end

function commands.RSET(conn)
  conn["lmtp.mail"] = nil
  return OK
end

function commands.NOOP() return OK end

function commands.VRFY() return "252 2.5.0 Try RCPT" end

---@async
function commands.STARTTLS(conn, argument)
  if not offers_tls(conn) then return "502 5.5.1 TLS is not on offer" end
  if argument ~= "" then return "501 5.5.4 STARTTLS takes no argument" end
  local tls = conn["tw.options"].starttls
  if not conn:can_start_tls(tls) then return "454 4.7.0 TLS is not available just now" end
  conn["lmtp.greeted"], conn["lmtp.mail"] = nil, nil -- RFC 3207 section 4.2
  conn:write "220 2.0.0 Go ahead\r\n"
  conn:start_tls(tls)
end

---@async
function commands.QUIT(conn)
  conn:write "221 2.0.0 Bye\r\n"
  conn:close()
end

-- A web page can have a browser send a form to a local port, with commands as its body.
commands.POST = commands.QUIT

return commands
