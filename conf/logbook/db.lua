--- The logbook's database: a file, unless DATABASE_URL names a PostgreSQL server.
local where = os.getenv "DATABASE_URL" or "logbook.db"
local client = require(where:find "^postgres" and "tidewheel.postgres" or "tidewheel.sqlite")
local db = assert(client.open(where))

assert(db:script [[
  CREATE TABLE IF NOT EXISTS users (email text PRIMARY KEY, hash text, welcomed boolean);
  CREATE TABLE IF NOT EXISTS entries (id text PRIMARY KEY, author text REFERENCES users,
    written bigint, note text, photo bytea, photo_type text);
  CREATE TABLE IF NOT EXISTS tides (measured bigint PRIMARY KEY, metres float8);
  CREATE INDEX IF NOT EXISTS users_to_welcome ON users (email) WHERE NOT welcomed;
  CREATE INDEX IF NOT EXISTS entries_by_author ON entries (author, written);
]])

return db
