--- The sending side of transit: streaming (RFC 4644), or IHAVE for a peer that lacks it.
--- Whatever goes wrong is raised, and leaves the connection of no further use.
local log = require "tidewheel.log"
local tw = require "tidewheel"

local MAX_SHOWN = 200
local LARGE = 32 * 1024 -- of unsent output, beyond which it would soon go to the spool
-- stylua: ignore
local OUTCOMES = {
  ["235"] = "sent", ["437"] = "sent", ["435"] = "unwanted", ["436"] = "later",
  ["239"] = "sent", ["439"] = "sent", ["438"] = "unwanted", ["431"] = "later",
}

---@class tw.nntp.Outgoing
---@field id integer
---@field message_id string

---"sent" if the peer has read the article, whether to keep it or not.
---@alias tw.nntp.Outcome "sent"|"unwanted"|"later"

---@class tw.nntp.Offer
---@field private conn tw.Connection
---@field private name string
---@field private timeout number
---@field private streams boolean
local Offer = {}
Offer.__index = Offer

local function check(result, problem) return result or error(problem, 0) end

local function shown(line) return (line:sub(1, MAX_SHOWN):gsub("[^ -~]", "?")) end

---@async
---@private
---@return string code, string line
function Offer:status()
  local ok, line, problem = pcall(tw.with_timeout, self.timeout, self.conn.read_line, self.conn)
  tw.pace()
  if not (ok and line) then error(ok and problem or "the peer does not answer", 0) end
  return line:sub(1, 3), line
end

---Reads an answer, whose code must be among `codes`, and which must name `id` if that is given.
---@async
---@private
---@return string code, string line
function Offer:expect(what, codes, id)
  local code, line = self:status()
  local is_known = code:find "^%d%d%d$" and codes:find(code, 1, true)
  if not is_known or id and line:match "^%d+ +(%S+)" ~= id then
    -- A peer may echo a command that it does not know, password and all.
    error(("%s: the peer says %s"):format(what, shown(what == "login" and code or line)), 0)
  end
  return code, line
end

---@async
---@private
function Offer:write(...)
  check(self.conn:write(...))
  if self.conn:unsent() > LARGE then check(self.conn:flush()) end
end

---@async
---@private
function Offer:greet(peer)
  self:expect("greeting", "200 201")
  if peer.starttls then
    self:write "STARTTLS\r\n"
    self:expect("STARTTLS", "382")
    local options = peer.starttls == true and {} or peer.starttls
    check(self.conn:start_tls(options))
  end
  if peer.user then
    self:write("AUTHINFO USER ", peer.user, "\r\n")
    if self:expect("login", "281 381") == "381" then
      self:write("AUTHINFO PASS ", peer.password, "\r\n")
      self:expect("login", "281")
    end
  end
  self:write "MODE STREAM\r\n"
  self.streams = self:status() == "203"
end

---@async
---@param name string
---@param peer table # a feed's options
---@return tw.nntp.Offer
function Offer.open(name, peer)
  local limits = { idle_timeout = false, send_timeout = peer.timeout }
  local options = { tls = peer.tls or nil, timeout = peer.timeout, limits = limits }
  local conn = check(tw.connect(peer.address, options))
  local offer = setmetatable({ conn = conn, name = name, timeout = peer.timeout }, Offer)
  local ok, failure = pcall(offer.greet, offer, peer)
  if ok then return offer end
  offer:close()
  error(failure, 0)
end

---An idle peer that has said something has said goodbye.
---@async
---@return boolean
function Offer:is_usable() return not self.conn:is_closed() and tw.await_read(self.conn, 0) ~= 1 end

---What is unanswered is offered again, so nothing needs to drain.
function Offer:close()
  if self.conn:unsent() > 0 then return self.conn:abort() end
  self.conn:close()
end

---@private
---@return tw.nntp.Outcome
function Offer:outcome(article, code, line)
  if code == "437" or code == "439" then
    log.warn("feed %s: %s was rejected: %s", self.name, article.message_id, shown(line))
  end
  return OUTCOMES[code]
end

---@async
---@private
function Offer:stream(articles, text_of, report)
  for _, article in ipairs(articles) do
    self:write("CHECK ", article.message_id, "\r\n")
  end
  local wanted, sent = {}, {}
  for _, article in ipairs(articles) do
    local code = self:expect("CHECK", "238 431 438", article.message_id)
    if code == "238" then
      wanted[#wanted + 1] = article
    else
      report(article, OUTCOMES[code])
    end
  end
  for _, article in ipairs(wanted) do
    local text = text_of(article)
    if text then
      self:write("TAKETHIS ", article.message_id, "\r\n", text)
      sent[#sent + 1] = article
    else
      report(article, "unwanted")
    end
  end
  for _, article in ipairs(sent) do
    report(article, self:outcome(article, self:expect("TAKETHIS", "239 439", article.message_id)))
  end
end

---@async
---@private
---@return tw.nntp.Outcome
function Offer:ihave(article, text)
  self:write("IHAVE ", article.message_id, "\r\n")
  local code = self:expect("IHAVE", "335 435 436")
  if code ~= "335" then return OUTCOMES[code] end
  self:write(text)
  return self:outcome(article, self:expect("IHAVE", "235 436 437"))
end

---Returns once the peer has answered for every article.
---@async
---@param articles tw.nntp.Outgoing[]
---@param text_of async fun(article: tw.nntp.Outgoing): string? # with the final dot
---@param report fun(article: any, outcome: tw.nntp.Outcome)
function Offer:send(articles, text_of, report)
  if self.streams then return self:stream(articles, text_of, report) end
  for _, article in ipairs(articles) do
    local text = text_of(article)
    report(article, text and self:ihave(article, text) or "unwanted")
  end
end

return Offer
