--- How to answer a message: a mailto link (RFC 6068), and a command for git.
local Article = require "tidewheel.news.mail.article"
local mail = require "tidewheel.core.mail"
local message = require "tidewheel.news.archive.message"
local url = require "tidewheel.http.message.url"

---Adds the addresses in a field that are not in `seen`. A name or a comment may look like one.
local function add_addresses(list, seen, value)
  for word in (value or ""):gsub('"[^"]*"', " "):gsub("%([^()]*%)", " "):gmatch "[^%s,<>:;]+" do
    if word:find "^[!-?A-~]+@[%w.-]+$" and not seen[word:lower()] then
      list[#list + 1], seen[word:lower()] = word, true
    end
  end
end

local function for_shell(word)
  return word:find "^[%w@._+=-]+$" and word or "'" .. word:gsub("'", [['\'']]) .. "'"
end

local function for_mailto(addresses)
  local escaped = {}
  for index, address in ipairs(addresses) do
    escaped[index] = url.escape(address):gsub("%%40", "@")
  end
  return table.concat(escaped, ",")
end

---A reply goes to the author, with copies to all who had the message, and to the list.
---@param item tw.archive.Summary
---@param found tw.archive.Message
---@return { mailto: string, command: string }
local function replying(item, found)
  local to, cc, seen = {}, {}, {}
  add_addresses(to, seen, message.raw_field(found, "Reply-To") or message.raw_field(found, "From"))
  for _, name in ipairs { "From", "To", "Cc", "List-Post" } do
    add_addresses(cc, seen, message.raw_field(found, name))
  end
  if not to[1] then
    to, cc = cc, to
  end

  local id = mail.get(Article.with_own_id(found.head), "Message-ID") or item.id
  local subject = item.subject:find "^[Rr][Ee]:" and item.subject or "Re: " .. item.subject
  local command = {
    "git send-email",
    "--in-reply-to=" .. for_shell(id:sub(2, -2)),
  }
  for index, address in ipairs(table.move(cc, 1, #cc, #to + 1, { table.unpack(to) })) do
    command[#command + 1] = (index <= #to and "--to=" or "--cc=") .. for_shell(address)
  end
  command[#command + 1] = "reply.txt"
  return {
    mailto = ("mailto:%s?%sSubject=%s&In-Reply-To=%s"):format(
      for_mailto(to),
      cc[1] and "Cc=" .. for_mailto(cc) .. "&" or "",
      url.escape(subject),
      url.escape(id)
    ),
    command = table.concat(command, " \\\n  "),
    subject = subject,
  }
end

return replying
