--- Files a message that has been read, and words the answer for each of its recipients.
--- A mail server bounces a message after a 5xx, and keeps it after a 4xx. So only a fault of the
--- message gets a 5xx. One of the store, the filter or the configuration loses no mail.
local Article = require "tidewheel.news.mail.article"
local intake = require "tidewheel.nntp.intake"
local log = require "tidewheel.log"
local recipients = require "tidewheel.lmtp.recipients"
local tw = require "tidewheel"

local delivery = {}

local LATER = "451 4.3.0 It cannot be stored just now; try again later"
local NO_LIST = "550 5.7.1 No group takes mail with that List-Id"
local ANSWERS = {
  duplicate = "250 2.0.0 ",
  removed = "550 5.7.1 ",
  bad_article = "554 5.6.0 ",
}

---What the filter is told of a delivery.
---@class tw.lmtp.Envelope
---@field sender string
---@field recipient string
---@field group string

---@async
---@param conn tw.Lmtp
---@param envelope tw.lmtp.Envelope
---@param text string
---@return string answer
local function deliver(conn, envelope, text)
  local filter = conn["tw.options"].filter
  if filter then
    local article = Article.parse(text)
    local reason = intake.ask(filter, article, conn, envelope)
    if reason then return "550 5.7.1 " .. reason end
    text = article.head .. "\r\n" .. article.body
  end
  local number, problem, code = conn["lmtp.store"]:deliver(text, envelope.group)
  if number then return ("250 2.0.0 Filed as %s:%d"):format(envelope.group, number) end
  local cause = tostring(problem or code):gsub("%c", " ")
  if ANSWERS[code] then return ANSWERS[code] .. cause end
  if code == "no_group" then cause = cause .. " (make it with `tidewheel news create`)" end
  log.sparingly("warn", cause, "%s: mail is deferred: %s", tostring(conn), cause)
  return LATER -- the cause may name our files, so is not sent
end

---@async
local function attempt(conn, envelope, text)
  local ok, answer = xpcall(deliver, tw.trace, conn, envelope, text)
  if ok then return answer end
  if not tw.report(answer, conn, "delivery to " .. envelope.group) then error(answer, 0) end
  return LATER
end

---Returns once the message is on disk in each group that takes it.
---@async
---@param conn tw.Lmtp
---@param mail tw.lmtp.Mail
---@param text string
---@return string[] answers # in the order of the recipients
function delivery.file(conn, mail, text)
  tw.pace() -- a large message has just been copied, and is about to be again
  local head = Article.parse(text:sub(1, text:find("\r\n\r\n", 1, true) or -1))
  local answers, filed = {}, {}
  for index, to in ipairs(mail) do
    local group = recipients.group(to.route, head)
    local envelope = { sender = mail.sender, recipient = to.address, group = group }
    local answer = filed[group] or group and attempt(conn, envelope, text) or NO_LIST
    -- Only a filter could give another of the group's recipients a better answer.
    if group and (answer:find "^2" or not conn["tw.options"].filter) then filed[group] = answer end
    answers[index] = answer
    log.info("%s: mail from <%s> to <%s>: %s", tostring(conn), mail.sender, to.address, answer)
  end
  return answers
end

return delivery
