--- The search index in SQLite: an FTS5 table that has only words, since `documents` has the text.
local search = {}

search.SCHEMA =
  "CREATE VIRTUAL TABLE words USING fts5(list, content = '', columnsize = 0, tokenize = 'ascii')"

---Loaded when first used, as a build may lack it.
local function document() return require "tidewheel.news.search.document" end

function search.decode(stored) return document().of(stored) end

function search.insert(db, key, found)
  db:row("INSERT INTO words (rowid, list) VALUES (?1, ?2)", key, document().words(found))
end

function search.delete(db, key, found)
  local sql = "INSERT INTO words (words, rowid, list) VALUES ('delete', ?1, ?2)"
  db:row(sql, key, document().words(found))
end

function search.clear(db) db:row "INSERT INTO words (words) VALUES ('delete-all')" end

---A deleted article's words stay in the index, marked as deleted, until its pieces are merged.
function search.merge(db) db:row "INSERT INTO words (words) VALUES ('optimize')" end

---FTS5's NOT takes what is on its right away from what is on its left.
---@param node tw.news.Condition
---@return string
local function expression(node)
  if type(node) == "string" then return ('"%s"%s'):format(node, node:find " $" and "" or "*") end
  local wanted, unwanted = {}, {}
  for _, child in ipairs(node.op == "not" and { node } or node) do
    local is_taken_away = node.op ~= "or" and child.op == "not"
    table.insert(
      is_taken_away and unwanted or wanted,
      expression(is_taken_away and child[1] or child)
    )
  end
  wanted[1] = wanted[1] or expression(document().EVERY)
  local text = "(" .. table.concat(wanted, node.op == "or" and " OR " or " AND ") .. ")"
  return unwanted[1] and ("(%s NOT (%s))"):format(text, table.concat(unwanted, " OR ")) or text
end

local MATCHES = [[
  SELECT rowid AS key FROM words WHERE words MATCH ?1 AND rowid BETWEEN ?2 AND ?3
  ORDER BY rowid DESC LIMIT ?4]]

---@type tw.news.Matcher
function search.matches(db, condition, first, last, limit)
  return db:rows(MATCHES, expression(condition), first, last, limit)
end

return search
