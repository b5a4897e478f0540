-- The demo's store, filled from an invented mailing list. Importing again adds nothing.
local import = require "tidewheel.news.import"
local news = require "tidewheel.news"

local PATH = "demo-news.db"

local store <close> = assert(news.open(PATH, { create = true }))
assert(store.commit {
  { kind = "create", group = "demo.tides", description = "The list of an imaginary harbour" },
  { kind = "create", group = "demo.test", description = "Try posting here" },
})
assert(import(store, "demo.tides", { "demo/tides.mbox" }))

return PATH
