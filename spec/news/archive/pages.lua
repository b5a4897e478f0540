--- An archive to test, and ways to look into its pages.
local assert = require "luassert"
local client_of = require "spec.support.http"
local http = require "tidewheel.http"
local support = require "spec.support.news"
local zlib = require "zlib"

local pages = {}

function pages.reply(name, to, body)
  return support.message(name, body, "In-Reply-To: " .. support.id(to) .. "\n")
end

---Serves the messages as the group "list": client, listener, site.
function pages.archive(t, messages, options)
  local site = t:own(support.site { mbox = support.mbox(messages) })
  site:import { "mbox" }
  local client, listener = client_of.serve(t, http.archive(site.store, options))
  return client, listener, site
end

function pages.all(text, pattern)
  local found = {}
  for capture in text:gmatch(pattern) do
    found[#found + 1] = capture
  end
  return found
end

function pages.has(text, part) assert.matches(part, text, 1, true) end

function pages.gunzip(packed)
  local text, ended = zlib.inflate()(packed)
  assert.is_true(ended)
  return text
end

return pages
