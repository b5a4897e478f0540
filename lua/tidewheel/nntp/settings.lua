--- A news server's options, and making them ready for its connections.
local Rights = require "tidewheel.nntp.rights"
local log = require "tidewheel.log"
local newsreaders = require "tidewheel.news.newsreaders"
local passwords = require "tidewheel.passwords"
local peers = require "tidewheel.nntp.peers"
local relay = require "tidewheel.nntp.relay"
local schema = require "tidewheel.schema"
local served = require "tidewheel.news.served"
local tw = require "tidewheel"

local settings = {}

local callable = served.FILTER.check

settings.SCHEMA = {
  store = served.STORE,
  server_name = served.SERVER_NAME,
  starttls = require("tidewheel.options").STARTTLS,
  compress = schema.boolean { "Offer COMPRESS DEFLATE", default = true },
  users = schema.either {
    "Who can [log in](news.md#logins): a file of hashes, or a function",
    of = { schema.path(), schema.code { check = callable } },
    mistaken = { "auth", "passwords" },
  },
  cleartext_login = schema.boolean { "Take passwords without TLS", default = false },
  rights = schema.derive(Rights.SCHEMA, { "[Rules](news.md#rights) for reading and posting" }),
  posting = schema.boolean { "Take [posts](news.md#posting)", default = false },
  filter = served.FILTER,
  moderate = schema.code { "A function that passes a post to its moderator", check = callable },
  peers = schema.derive(peers.SCHEMA, { "The servers that may [feed](news.md#peers) this one" }),
  feeds = schema.derive(relay.SCHEMA, { "The servers that this one [feeds](news.md#feeds)" }),
  max_age = schema.duration { "Refuse articles that are older than this", usual = "10d" },
}

settings.LIMITS = {
  max_line = schema.size { "A command, with its CRLF; 501", default = "512B" },
  max_skip = schema.size { "How much more of a longer one is discarded", default = "4KiB" },
  max_article = schema.size {
    "An article that is sent here",
    shown = "1 MiB, or 960 KiB with `feeds`; from a peer, 65 MiB",
  },
  max_article_skip = schema.size { "How much more of a larger one is discarded", default = "64MiB" },
  max_article_head = schema.size { "Its header", shown = "128 KiB; from a peer, any" },
  max_article_fields = schema.count { "Its header fields", shown = "1,000; from a peer, any" },
  max_article_groups = schema.count { "The names in its Newsgroups", default = 100 },
  max_login_failures = schema.count { "Then the connection is closed", default = 3 },
  first_timeout = schema.duration { "For the first command, TLS included", default = "60s" },
  idle_timeout = schema.duration { "Between commands", default = "30m" },
  article_timeout = schema.duration { "For a client to send one article", default = "10m" },
}

---@class tw.nntp.Settings
---@field ["tw.store"] tw.news.Store
---@field ["tw.server_name"] string
---@field ["tw.rights"] tw.nntp.Rights
---@field ["tw.check_password"]? async fun(user: string, password: string, conn: tw.Nntp): boolean
---@field ["tw.find_peer"]? fun(conn: tw.Nntp): tw.nntp.Peer?

---@param class tw.Nntp
---@param options table
---@return tw.nntp.Feed[]
local function prepare_feeds(class, options)
  local store = class["tw.store"] --[[@as tw.news.SqlStore]]
  if not store.save_feed then error("feeds need an SQLite or PostgreSQL store", 0) end
  if class["tw.server_name"] == "localhost" then error("feeds need a server_name, for Path", 0) end
  local feeds = {}
  for name, peer in pairs(options.feeds) do
    peer.identities = relay.identities(name, peer.aliases)
    feeds[#feeds + 1] = require("tidewheel.nntp.feed").new(name, peer, store)
  end
  return feeds
end

---What runs beside the connections, with whatever a subclass runs there.
---@param class tw.Nntp
---@param feeds tw.nntp.Feed[]
local function prepare_work(class, feeds)
  local inherited = class.while_listening
  ---@async
  function class.while_listening()
    tw.nursery(function(nursery)
      local server = class["tw.server_name"] .. " " .. class.listen_address
      local has_tls = class["tw.options"].tls and true or false
      newsreaders.announce(
        class["tw.store"],
        class["tw.server_name"],
        class.listen_address,
        has_tls
      )
      nursery:spawn(served.resume_upgrade, class["tw.store"])
      nursery:spawn(served.publish, class["tw.store"], server)
      for _, feed in ipairs(feeds) do
        nursery:spawn(feed.run, feed)
      end
      if inherited then nursery:spawn(inherited, class) end
    end)
  end
end

---@param class tw.Nntp
---@param options table
function settings.apply(class, options)
  class["tw.rights"] = Rights.new(options.rights, options.users ~= nil)
  class["tw.find_peer"] = options.peers and peers.finder(options.peers)
  class["tw.check_password"] = type(options.users) == "string" and passwords.file(options.users)
    or options.users
  if options.users and not (options.tls or options.starttls or options.cleartext_login) then
    error("users cannot log in without tls or starttls (or else cleartext_login = true)", 0)
  end

  local store = served.open(options.store, options.server_name)
  served.guard(store, class["tw.rights"])
  store.server_name = options.server_name or store.server_name
  class["tw.store"], class["tw.server_name"] = store, store.server_name
  if (options.posting or options.peers) and not store.add then
    error("posting and peers need a store with an `add` method", 0)
  end
  if (options.posting or options.peers) and store.is_read_only then
    log.warn("this user cannot write to the store %s, so it takes no articles", store.location)
  end
  prepare_work(class, options.feeds and prepare_feeds(class, options) or {})
end

return settings
