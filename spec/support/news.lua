--- Sample messages, and a store in a temporary folder.
local Article = require "tidewheel.news.mail.article"
local files = require "spec.support.files"
local news = require "tidewheel.news"
local process = require "spec.support.process"

local support = { SEPARATOR = "From list@example.org Thu Jan  1 00:00:00 1970\n" }

function support.id(name) return ("<%s@example.org>"):format(name) end

---A message with LF line ends. `extra` is more header lines.
function support.message(name, body, extra)
  local head = "From: author@example.org\nSubject: %s\nMessage-ID: %s\n%s\n"
  return head:format(name, support.id(name), extra or "") .. (body or "Text.\n")
end

function support.article(...) return Article.parse(support.message(...)) end

function support.mbox(messages)
  return support.SEPARATOR .. table.concat(messages, "\n" .. support.SEPARATOR) .. "\n"
end

---Every page of a listing, joined; and how many there were.
function support.pages(store, method, group, first, last, field)
  local pages = {}
  while first do
    pages[#pages + 1], first = store[method](store, group, first, last, field)
  end
  return table.concat(pages), #pages
end

local Site = {}
Site.__index = Site

function Site:write(name, content) return self.folder:write(name, content) end

---Runs `tidewheel news ACTION news.db ...` in the folder.
function Site:run(argv)
  table.insert(argv, 2, "news.db")
  table.insert(argv, 1, "news")
  argv.cwd = self.folder.path
  return process.tidewheel(argv)
end

---Imports into `group`. Returns the totals, and the reports as "origin: reason" from the folder.
function Site:import(paths, options, group)
  local reports, full, prefix = {}, {}, self.folder.path .. "/"
  for index, path in ipairs(paths) do
    full[index] = prefix .. path
  end
  options = options or {}
  function options.on_skip(origin, reason)
    reports[#reports + 1] = origin:sub(#prefix + 1) .. ": " .. reason
  end
  local import = require "tidewheel.news.import"
  return assert(import(self.store, group or "list", full, options)), reports
end

---A group's articles as they came.
function Site:texts(group)
  local texts = {}
  for number in support.pages(self.store, "numbers", group or "list", 1, 1 << 31):gmatch "%d+" do
    texts[#texts + 1] = self.store:text(group or "list", tonumber(number))
  end
  return texts
end

function Site:close()
  self.store:close()
  self.folder:close()
end
Site.__close = Site.close

---A folder that holds `contents` and the store news.db, with the groups named.
function support.site(contents, ...)
  local folder = files.folder(contents)
  local path = folder.path .. "/news.db"
  local store = assert(news.open(path, { create = true, server_name = "news.example.org" }))
  for _, group in ipairs { ... } do
    assert(store.commit { { kind = "create", group = group } })
  end
  return setmetatable({ folder = folder, path = path, store = store }, Site)
end

return support
