--- What a group remembers of the public-inbox repositories that it follows: how far it has read
--- each, and which article each blob became. The caller holds the write transaction for a change.
local mirror = {}

local BLOBS_PER_PAGE = 1024

---Where a message is in a public-inbox.
---@class tw.news.Blob
---@field source string # names its repository
---@field hash string
---@field number? integer # it gets this one, unless the group has gone past it

---@param db tw.news.Database
---@param blob tw.news.Blob
function mirror.remember(db, group_id, blob, number)
  local sql = [[INSERT INTO blobs VALUES (?1, ?2, ?3, ?4)
    ON CONFLICT (group_id, hash) DO UPDATE SET source = ?3, number = ?4]]
  db:row(sql, group_id, blob.hash, blob.source, number)
end

---@param db tw.news.Database
---@return integer? number # of its article, unless another blob has the same text
function mirror.forget(db, group_id, hash)
  local sql = "DELETE FROM blobs WHERE group_id = ?1 AND hash = ?2 RETURNING number"
  local number = db:row(sql, group_id, hash)
  sql = "SELECT 1 FROM blobs WHERE group_id = ?1 AND number = ?2"
  return number and not db:row(sql, group_id, number) and number or nil
end

---@param db tw.news.Database
function mirror.mark(db, group_id, source, position)
  local sql = [[INSERT INTO sources VALUES (?1, ?2, ?3)
    ON CONFLICT (group_id, source) DO UPDATE SET mark = ?3]]
  db:row(sql, group_id, source, position)
end

---@param db tw.news.Database
function mirror.drop(db, group_id)
  db:row("DELETE FROM blobs WHERE group_id = ?1", group_id)
  db:row("DELETE FROM sources WHERE group_id = ?1", group_id)
end

---@param db tw.news.Database
---@param group string
---@return string? position
function mirror.position(db, group, source)
  local sql =
    "SELECT mark FROM sources JOIN groups ON id = group_id WHERE name = ?1 AND source = ?2"
  return (db:row(sql, group, source))
end

---@param db tw.news.Database
---@param group string
---@return { hash: string }[] # the next few of a repository's blobs
function mirror.blobs(db, group, source, after)
  local sql = [[SELECT hash FROM blobs WHERE group_id = (SELECT id FROM groups WHERE name = ?1)
    AND source = ?2 AND hash > ?3 ORDER BY hash LIMIT ?4]]
  return db:rows(sql, group, source, after, BLOBS_PER_PAGE)
end

return mirror
