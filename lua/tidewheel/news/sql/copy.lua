--- Copies one SQL store to another.
local attempt = require "tidewheel.news.attempt"
local copy = require "tidewheel.news.sql.tables"

---Copies `from` as it is at one moment, in one transaction: all of it or nothing.
---@param from tw.news.SqlStore # may be in use
---@param to tw.news.SqlStore # must be empty
---@return table<string, integer>? rows, string? message, string? code # by table
return function(from, to)
  local function into(db)
    if db:row "SELECT 1 FROM groups LIMIT 1" or db:row "SELECT 1 FROM history LIMIT 1" then
      error { code = "exists", message = "the store to copy to is not empty" }
    end
    return from.reading(copy.rows, db)
  end
  return attempt("copy", from.label .. " to " .. to.label, to.writing, into)
end
