--- An SQL store's tables, in SQLite's dialect, and the steps that bring older ones up to date.
local search_index = require "tidewheel.news.sql.search_index"

local schema = {}

---Step n takes a store from format version n - 1 to n. A released step never changes.
---@type string[]
schema.STEPS = {
  [[
  CREATE TABLE counters (last_article INTEGER NOT NULL, last_arrival INTEGER NOT NULL);
  INSERT INTO counters VALUES (0, 0);

  CREATE TABLE groups (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,
    description TEXT NOT NULL, status TEXT NOT NULL,
    created INTEGER NOT NULL, creator TEXT NOT NULL,
    low INTEGER NOT NULL, high INTEGER NOT NULL, count INTEGER NOT NULL
  );

  CREATE TABLE articles (
    id INTEGER PRIMARY KEY, message_id TEXT NOT NULL,
    xref TEXT NOT NULL,     -- "group:number", for each place
    newsgroups TEXT,        -- for mail, whose Newsgroups and Path are generated
    replaced TEXT NOT NULL, -- the message's own fields of the generated names
    head TEXT NOT NULL, body TEXT NOT NULL -- CRLF lines, dot-stuffed
  );

  CREATE TABLE overview (
    place INTEGER PRIMARY KEY, -- the group's id << 32, plus the number
    article INTEGER NOT NULL,
    bytes INTEGER NOT NULL,    -- as sent by a server with an empty name
    mentions INTEGER NOT NULL, -- of that name in the generated fields
    lines INTEGER NOT NULL, xref TEXT NOT NULL,
    fields TEXT NOT NULL       -- Subject, From, Date, Message-ID, References, with tabs between
  );

  CREATE TABLE history (
    message_id TEXT NOT NULL,
    article INTEGER NOT NULL, -- 0 if rejected, -1 if removed
    PRIMARY KEY (message_id, article)
  ) WITHOUT ROWID;

  CREATE TABLE arrivals (
    group_id INTEGER NOT NULL, time INTEGER NOT NULL,
    number INTEGER NOT NULL, -- the first one given out in that second
    PRIMARY KEY (group_id, time)
  ) WITHOUT ROWID;

  CREATE TABLE threads (
    id INTEGER PRIMARY KEY, -- the place of the article that it began with
    last INTEGER NOT NULL,  -- the place of its latest
    size INTEGER NOT NULL
  );
  CREATE INDEX threads_by_last ON threads (last);

  CREATE TABLE members (
    article INTEGER NOT NULL, group_id INTEGER NOT NULL,
    thread INTEGER NOT NULL, place INTEGER NOT NULL,
    PRIMARY KEY (article, group_id)
  ) WITHOUT ROWID;
  CREATE INDEX members_by_thread ON members (thread, place);

  CREATE TABLE awaited ( -- ids that a thread refers to, and its group lacks
    message_id TEXT NOT NULL, group_id INTEGER NOT NULL, thread INTEGER NOT NULL,
    PRIMARY KEY (message_id, group_id)
  ) WITHOUT ROWID;
  CREATE INDEX awaited_by_thread ON awaited (thread);

  CREATE TABLE refiled ( -- articles that have gained a group, which may make them due to a feed
    id INTEGER PRIMARY KEY, -- from the same series as the articles' own
    article INTEGER NOT NULL
  );

  CREATE TABLE feeds (
    name TEXT NOT NULL PRIMARY KEY,
    sent INTEGER NOT NULL, -- the id of the article up to which the peer has answered for all
    holder TEXT NOT NULL,  -- the process that sends, or ''
    beat INTEGER NOT NULL  -- rises whenever that one shows that it is alive
  ) WITHOUT ROWID;
  ]],
  [[
  CREATE TABLE guards ( -- see served.lua
    config TEXT NOT NULL PRIMARY KEY, server TEXT NOT NULL, rules TEXT NOT NULL
  ) WITHOUT ROWID;

  CREATE TABLE documents ( -- see search_index.lua
    key INTEGER PRIMARY KEY, article INTEGER NOT NULL UNIQUE,
    labels TEXT NOT NULL, body TEXT NOT NULL
  );

  CREATE TABLE sources ( -- see mirror.lua
    group_id INTEGER NOT NULL, source TEXT NOT NULL, mark TEXT NOT NULL,
    PRIMARY KEY (group_id, source)
  ) WITHOUT ROWID;

  CREATE TABLE blobs (
    group_id INTEGER NOT NULL, hash TEXT NOT NULL, source TEXT NOT NULL, number INTEGER NOT NULL,
    PRIMARY KEY (group_id, hash)
  ) WITHOUT ROWID;
  CREATE INDEX blobs_by_number ON blobs (group_id, number);

  ALTER TABLE counters ADD COLUMN unindexed INTEGER NOT NULL DEFAULT 0;
  UPDATE counters SET unindexed = last_article;
  ALTER TABLE counters ADD COLUMN unmended INTEGER NOT NULL DEFAULT 0; -- see upgrade.lua
  ALTER TABLE counters ADD COLUMN seal TEXT NOT NULL DEFAULT ''; -- see sqlite_seal.lua
  ALTER TABLE articles ADD COLUMN line_ends TEXT NOT NULL DEFAULT '?'; -- see line_ends.lua
  ]],
}

---Runs the steps that a store lacks. The caller holds the write transaction.
---@param db tw.news.Database
---@param version integer
---@param run fun(db: any, sql: string)
function schema.upgrade(db, version, run)
  for step = version + 1, #schema.STEPS do
    run(db, schema.STEPS[step])
    if step == 2 then search_index.create(db) end
  end
  if version == 1 then require("tidewheel.news.sql.upgrade").begin(db) end
end

---The primary key of each table but `counters`, which has one row, and those of the search index.
schema.KEYS = {
  groups = { "id" },
  articles = { "id" },
  overview = { "place" },
  history = { "message_id", "article" },
  arrivals = { "group_id", "time" },
  threads = { "id" },
  members = { "article", "group_id" },
  awaited = { "message_id", "group_id" },
  refiled = { "id" },
  feeds = { "name" },
  guards = { "config" },
  sources = { "group_id", "source" },
  blobs = { "group_id", "hash" },
}

---Raises if this release cannot use a store of that format version.
---@param version integer
function schema.check_version(version)
  if version <= #schema.STEPS then return end
  local message = "it has format version %d, and this release knows only up to %d"
  error { code = "version", message = message:format(version, #schema.STEPS) }
end

return schema
