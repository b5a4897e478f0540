--- What search knows of an article. Each word has a letter in front, its mark, that says where it
--- was found. So a word that is common in bodies and rare in subjects is as quick as a rare word.
---
--- b body    q quotation    s Subject    f From    t To    c Cc    m Message-ID    l List-Id
--- n an attachment's name    d a file in a diff    h a hunk's heading
--- i the digest of the Message-ID    g a group's id    e alone, in every article
local Article = require "tidewheel.news.mail.article"
local charsets = require "tidewheel.news.mail.charsets"
local crypto = require "tidewheel.crypto"
local decode = require "tidewheel.news.mail.decode"
local mail = require "tidewheel.core.mail"
local message = require "tidewheel.news.mail.message"
local parts_of = require "tidewheel.news.mail.parts"
local record = require "tidewheel.news.mail.record"
local words = require "tidewheel.core.words"

-- With these limits an article's distinct words fit the megabyte that PostgreSQL allows them.
local MAX_BODY, MAX_FIELD, MAX_NAMES = 256 * 1024, 16 * 1024, 64 * 1024

local FIELDS =
  { { "s", "Subject" }, { "f", "From" }, { "t", "To" }, { "c", "Cc" }, { "l", "List-Id" } }
local GAP = "e " -- which keeps a phrase from running from one name into the next

-- stylua: ignore
local DIFF_LINES = {
  { "\ndiff --git ", "^a/(%S+) b/(%S+)", "d" },
  { "\ndiff --git ", '^"a/([^"\n]+)" "b/([^"\n]+)', "d" },
  { "\n--- ", "^([^\t\n]+)[^\n]*\n%+%+%+ ([^\t\n]+)", "d" },
  { "\n@@ -", "^[-+%d, ]+@@ ([^\n]+)", "h" },
}

---@class tw.news.Document
---@field time integer # its Date; 0 if it has none
---@field labels string # the marked words of all but its body
---@field body string # decoded

local document = { EVERY = "e " }

---@param message_id string
---@return string
function document.id_word(message_id)
  return "i" .. crypto.sha256_hex(Article.fit_id(message_id)):sub(1, 20) .. " "
end

---@param group_id integer
---@return string
function document.group_word(group_id) return "g" .. group_id .. " " end

---Adds each name once, and none after the limit.
local function add_name(names, name, mark)
  local marked = name and name ~= "/dev/null" and words.of(name:sub(1, MAX_FIELD), mark) .. GAP
  if not marked or names[marked] or names.size + #marked > MAX_NAMES then return end
  names[#names + 1], names[marked], names.size = marked, true, names.size + #marked
end

---git writes each byte of a path that is not ASCII in octal.
local function unquoted(path)
  return path
    and path:gsub(
      "\\([0-3][0-7][0-7])",
      function(digits) return string.char(tonumber(digits, 8)) end
    )
end

local function add_diff_names(names, text)
  text = "\n" .. text
  for _, kind in ipairs(DIFF_LINES) do
    local _, stop = text:find(kind[1], 1, true)
    while stop do
      local old, new = text:sub(stop + 1, stop + 1024):match(kind[2])
      add_name(names, unquoted(old), kind[3])
      add_name(names, unquoted(new), kind[3])
      _, stop = text:find(kind[1], stop, true)
    end
  end
end

local function clip(text)
  return #text > MAX_BODY and text:sub(1, utf8.offset(text, 0, MAX_BODY + 1) - 1) or text
end

---Blocks for as long as the article takes to decode.
---@param stored table # its row in `articles`
---@return tw.news.Document
function document.of(stored)
  local labels, texts, size = { size = 0 }, {}, 0
  local charset = not utf8.len(stored.head) and charsets.named_in(stored.head) or nil
  for index, field in ipairs(FIELDS) do
    local value = mail.get(stored.head, field[2])
    labels[index] = value and words.of(decode.field(value, MAX_FIELD, charset), field[1]) or ""
  end
  labels[#labels + 1] = words.of(stored.message_id, "m") .. document.id_word(stored.message_id)
  for _, part in ipairs(parts_of(record.text(stored)).parts) do
    add_name(labels, part.name, "n")
    if part.text then add_diff_names(labels, part.text) end
    if part.text and size < MAX_BODY then
      texts[#texts + 1], size = part.text, size + #part.text
    end
  end
  return {
    time = message.time(setmetatable({ head = stored.head }, Article)) or 0,
    labels = table.concat(labels) .. document.EVERY,
    body = clip(table.concat(texts, "\n")),
  }
end

---All the words that are indexed.
---@param kept { labels: string, body: string }
---@return string
function document.words(kept) return kept.labels .. words.of(kept.body, "b", "q") end

return document
