---@meta tidewheel.core.sqlite
--- SQLite. Calls block, leave no statement open, and raise { code, message } on failure.
--- Values are integers, strings and nil. Statements may call tab_field(text, n).
local sqlite = {}

---@class tw.sqlite.Database: tw.news.Database
local Database = {}

---Runs a statement. Returns the columns of its first row, or nil.
---@param sql string
---@param ... integer|string|nil
---@return any ...
function Database:row(sql, ...) end

---@param sql string
---@param ... integer|string|nil
---@return table[] rows # keyed by column name
function Database:rows(sql, ...) end

---Fills in a template for each row, $1 to $9 being its columns, until the text reaches `size`.
---@param template string
---@param size integer
---@param sql string
---@param ... integer|string|nil
---@return string text
---@return any next # the first column of the first row left out
function Database:page(template, size, sql, ...) end

---Runs any number of statements without parameters.
---@param sql string
function Database:script(sql) end

---Lets the reads that fibers make in one pass of the loop share a transaction. Each still sees
---every commit that came before it. For a connection that only reads, and has read once.
function Database:share_snapshots() end

---Ends the shared transaction now, rather than with the pass.
function Database:end_snapshot() end

function Database:close() end

---@return boolean
function Database:is_read_only() end

---@param path string # "" for a temporary database
---@param create? boolean
---@return tw.sqlite.Database
function sqlite.open(path, create) end

return sqlite
