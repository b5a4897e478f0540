--- A news server on a store in a temporary folder, and a client that keeps every byte.
local Nntp = require "tidewheel.nntp"
local assert = require "luassert"
local bystander = require "spec.support.bystander"
local news = require "spec.support.news"
local zlib = require "zlib"

local support = { id = news.id }

local Client = {}
Client.__index = Client

function Client:write(...)
  local data = table.concat { ... }
  return self.peer:write(self.deflate and self.deflate(data, "sync") or data)
end

---Takes the input up to and with `mark`; nil if it ends first.
function Client:read_through(mark, from)
  local parts, tail = {}, self.input
  while true do
    local _, stop = ((from or "") .. tail):find(mark, 1, true)
    if stop then
      stop = stop - #(from or "")
      self.input = tail:sub(stop + 1)
      return table.concat(parts) .. tail:sub(1, stop)
    end
    local piece = self.peer:read_some()
    if not piece then
      self.input = table.concat(parts) .. tail
      return nil
    end
    if #tail > #mark then
      parts[#parts + 1], tail, from = tail:sub(1, -#mark - 1), tail:sub(-#mark), nil
    end
    tail = tail .. (self.inflate and self.inflate(piece) or piece)
  end
end

function Client:read_line()
  local line = self:read_through "\r\n"
  return line and line:sub(1, -3)
end

---A block as it is on the wire, less its terminator.
function Client:read_block() return assert(self:read_through("\r\n.\r\n", "\r\n")):sub(1, -4) end

function Client:ask(line)
  assert(self:write(line, "\r\n"))
  return self:read_line()
end

---Sends each command in turn, and checks how its answer starts.
function Client:expect(...)
  local script = { ... }
  for i = 1, #script, 2 do
    local answer, wanted = self:ask(script[i]) or "(closed)", script[i + 1]
    assert.equal(wanted, answer:sub(1, #wanted), script[i]:sub(1, 80) .. " -> " .. answer)
  end
end

function Client:block(line, status)
  self:expect(line, status)
  return self:read_block()
end

---The capabilities as a set of lines.
function Client:capabilities()
  local set = {}
  for line in self:block("CAPABILITIES", "101"):gmatch "(.-)\r\n" do
    set[line] = true
  end
  return set
end

---Sends an article, which is in its wire form, and returns the final answer.
function Client:post(text)
  self:expect("POST", "340")
  return self:ask(text .. ".")
end

function Client:start_tls()
  self:expect("STARTTLS", "382")
  assert(self.peer:start_tls())
end

function Client:compress()
  self:expect("COMPRESS DEFLATE", "206")
  self.deflate, self.inflate = zlib.deflate(6, -15), zlib.inflate(-15)
end

function Client:log_in(user, password)
  self:expect("AUTHINFO USER " .. user, "381")
  return self:ask("AUTHINFO PASS " .. (password or "secret")):sub(1, 3)
end

function Client:assert_closed()
  assert.is_nil(self:read_line())
  assert.equal("", self.input)
end

---A client over a peer. It keeps the first line as `greeting`.
function support.client(peer)
  local client = setmetatable({ peer = peer, input = "" }, Client)
  client.greeting = client:read_line()
  return client
end

function support.connect(t, listener, tls) return support.client(t:connect(listener, tls)) end

---A healthy client that keeps reading from the store.
function support.bystander(t, listener)
  return t:bystander(listener, function(client)
    bystander.nntp(client)
    assert.matches("^211 ", client:ask "GROUP demo.two")
  end)
end

---An article in CRLF lines. `fields` add to the usual ones or replace them; false leaves one out.
function support.article(name, fields, body)
  local all = {
    From = "author@example.org",
    Newsgroups = "demo.one",
    Subject = name,
    ["Message-ID"] = news.id(name),
    Date = "Mon, 1 Jan 2024 00:00:00 +0000",
    Path = "upstream.example.org!not-for-mail",
  }
  local lines = {}
  for field, value in pairs(fields or {}) do
    all[field] = value
  end
  for field, value in pairs(all) do
    lines[#lines + 1] = value and field .. ": " .. value .. "\r\n" or nil
  end
  table.sort(lines)
  return table.concat(lines) .. "\r\n" .. (body or "Text.\r\n")
end

---Imports messages, as an operator would.
function support.import(site, group, messages)
  site:write("new.mbox", news.mbox(messages))
  assert.equal(#messages, site:import({ "new.mbox" }, nil, group).added)
end

---A store in which demo.one is empty and demo.two has the articles a, b and c.
function support.site(t)
  local site = t:own(news.site({}, "demo.one"))
  support.import(site, "demo.two", { news.message "a", news.message "b", news.message "c" })
  return site
end

---Serves `support.site`: client, site, listener.
function support.serve(t, options)
  local site = support.site(t)
  options = options or {}
  options.store = options.store or site.store
  local listener = t:listen(Nntp, options)
  return support.connect(t, listener, options.tls and true), site, listener
end

---Options under which any name logs in with the password "secret".
function support.with_logins(options)
  options.cleartext_login = true
  function options.users(_, password) return password == "secret" end
  return options
end

---The site's store with some methods replaced.
function support.altered(site, methods) return setmetatable(methods, { __index = site.store }) end

return support
