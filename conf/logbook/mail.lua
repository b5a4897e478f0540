--- Welcomes each new user by mail. The table is the queue, so a restart loses no letter.
require "tidewheel.compat.luasocket"
local db = require "logbook.db"
local log = require "tidewheel.log"
local smtp = require "socket.smtp"
local tw = require "tidewheel"

local FROM = os.getenv "MAIL_FROM" or "logbook@localhost"
local HOST, PORT = os.getenv "SMTP_HOST", os.getenv "SMTP_PORT"

local function welcome(email)
  local headers = { from = FROM, to = email, subject = "Welcome aboard" }
  local source = smtp.message { headers = headers, body = "Your logbook is ready.\r\n" }
  local from, rcpt = "<" .. FROM .. ">", "<" .. email .. ">"
  return smtp.send { server = HOST, port = PORT, from = from, rcpt = rcpt, source = source }
end

local function welcome_all()
  for _, user in ipairs(assert(db:query "SELECT email FROM users WHERE NOT welcomed")) do
    local sent, problem = welcome(user.email)
    if not sent then log.sparingly("warn", "mail", "cannot mail %s: %s", user.email, problem) end
    if sent or problem:find "^5%d%d" then -- a refusal with 5xx is final
      assert(db:query("UPDATE users SET welcomed = true WHERE email = $1", user.email))
    end
  end
end

if HOST then tw.service("mail", welcome_all, { single = true, every = "1s" }) end
