--- Reads a table of any size, a page at a time.
local PAGE = 64

---Iterates over a query's rows in the order of `key`, a column that it selects.
---@param db tw.news.Database
---@param sql string # takes the rows whose key is greater than ?1
---@param key string
---@param start integer|string # less than every key
---@return fun(): table?
return function(db, sql, key, start)
  sql = ("%s ORDER BY %s LIMIT %d"):format(sql, key, PAGE)
  local rows, index = { { [key] = start } }, 1
  return function()
    if index == #rows then
      rows, index = db:rows(sql, rows[index][key]), 0
    end
    index = index + 1
    return rows[index]
  end
end
