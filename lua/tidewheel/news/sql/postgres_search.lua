--- The search index in PostgreSQL: each article's words in order, with a GIN index on their
--- tsvector. That finds the candidates. Phrases are then looked for in the words themselves, since
--- a tsvector keeps only 256 positions for a word, and none past 16,383.
local tw = require "tidewheel"

local RECENT = 400 -- articles that are tried one by one before the GIN index is asked

local search = {}

search.SCHEMA = [[
  CREATE TABLE words (key bigint PRIMARY KEY, list text COLLATE "C" NOT NULL);
  CREATE FUNCTION lexemes(list text) RETURNS tsvector IMMUTABLE LANGUAGE sql
    AS $$ SELECT array_to_tsvector(string_to_array(btrim(list), ' ')) $$;
  CREATE INDEX words_by_lexeme ON words USING gin (lexemes(list));

  -- The query's lexemes are the phrases' numbers.
  CREATE FUNCTION satisfies(list text, phrases text[], query tsquery) RETURNS boolean
  IMMUTABLE LANGUAGE plpgsql AS $$
    DECLARE whole text COLLATE "C" := ' ' || list; found text[] := '{0}';
    BEGIN
      FOR n IN 1 .. cardinality(phrases) LOOP
        IF strpos(whole, phrases[n]) > 0 THEN found := found || n::text; END IF;
      END LOOP;
      RETURN array_to_tsvector(found) @@ query;
    END $$;
]]

local DOCUMENT = "tidewheel.news.search.document"

---Words are in lower case, so pairs of capitals can stand for the bytes beyond ASCII. The
---database's encoding then does not matter.
local AS_ASCII = {}
for byte = 128, 255 do
  AS_ASCII[string.char(byte)] = string.char(65 + (byte >> 4), 65 + (byte & 15))
end

local function as_ascii(text)
  return utf8.len(text) == #text and text or (text:gsub("[\128-\255]", AS_ASCII))
end

---@async
function search.decode(stored)
  if tw.current() then return tw.offload(DOCUMENT, "of", stored) end
  return require(DOCUMENT).of(stored)
end

---@async
function search.insert(db, key, found)
  db:row("INSERT INTO words VALUES (?1, ?2)", key, as_ascii(require(DOCUMENT).words(found)))
end

---@async
function search.delete(db, key) db:row("DELETE FROM words WHERE key = ?1", key) end

---@async
function search.clear(db) db:row "DELETE FROM words" end

local OPERATORS = { ["and"] = " & ", ["or"] = " | " }

---A tsquery that every match satisfies; nil if there is none to narrow the search.
---@param node tw.news.Condition
---@return string?
local function candidates(node)
  if type(node) == "string" then
    local lexemes = as_ascii(node):gsub("%S+", "'%0'"):gsub("'$", "':*"):gsub(" $", "")
    return "(" .. lexemes:gsub(" ", " & ") .. ")"
  end
  local list = {}
  for index, child in ipairs(node.op == "not" and {} or node) do
    list[#list + 1] = candidates(child)
    if node.op == "or" and not list[index] then return nil end
  end
  return list[1] and "(" .. table.concat(list, OPERATORS[node.op]) .. ")"
end

---The condition as a tsquery on the numbers of its phrases, which are added to the list.
local function exactly(node, phrases)
  if type(node) == "string" then
    phrases[#phrases + 1] = " " .. as_ascii(node)
    return tostring(#phrases)
  end
  local list = {}
  for index, child in ipairs(node) do
    list[index] = exactly(child, phrases)
  end
  return (node.op == "not" and "!(" or "(") .. table.concat(list, OPERATORS[node.op]) .. ")"
end

local SATISFIED = [[
  SELECT key FROM (%s OFFSET 0) AS tried
  WHERE satisfies((SELECT list FROM words WHERE key = tried.key), ?1, ?2)
  ORDER BY key DESC LIMIT ?5]]
local LATEST = "SELECT key FROM words WHERE key BETWEEN ?3 AND ?4 ORDER BY key DESC LIMIT ?6"
local AMONG_LATEST = SATISFIED:format(LATEST)
-- The sum keeps the planner from walking the primary key, which would read every article's words.
local AMONG_CANDIDATES = SATISFIED:format [[
  SELECT key + 0 AS key FROM words WHERE lexemes(list) @@ ?6 AND key + 0 BETWEEN ?3 AND ?4
  ORDER BY 1 DESC]]
local PAST_LATEST =
  "SELECT key FROM words WHERE key BETWEEN ?1 AND ?2 ORDER BY key DESC LIMIT 1 OFFSET ?3"

---A GIN index gives all its matches at once and in no order, which is slow for a common word. But
---the latest few articles have a page of those.
---@async
---@type tw.news.Matcher
function search.matches(db, condition, first, last, limit)
  local phrases, narrowed = {}, candidates(condition)
  local query = exactly(condition, phrases)
  local tried = narrowed and math.max(RECENT, 4 * limit) or math.maxinteger
  local rows = db:rows(AMONG_LATEST, phrases, query, first, last, limit, tried)
  local rest = narrowed and #rows < limit and db:row(PAST_LATEST, first, last, tried)
  if not rest then return rows end
  local older = db:rows(AMONG_CANDIDATES, phrases, query, first, rest, limit - #rows, narrowed)
  return table.move(older, 1, #older, #rows + 1, rows)
end

return search
