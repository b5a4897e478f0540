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

---Some bytes of one value, without the memory for all of it. It always waits for the disk.
---@param table_name string
---@param column string
---@param rowid integer
---@param offset integer
---@param size integer
---@return string? # nil if there is no such row
function Database:slice(table_name, column, rowid, offset, size) end

---Runs any number of statements without parameters.
---@param sql string
function Database:script(sql) end

---Lets the reads that fibers make in one pass of the loop share a transaction. Each still sees
---every commit that came before it. One that would wait for the disk is answered by `when_cold`,
---which gets the method's name and arguments. For a connection that only reads, and has read once.
---@param when_cold async fun(method: "row"|"rows"|"page", ...): ...
---@param check fun() # runs before a query, at most once in a millisecond, and may raise
function Database:serve(when_cold, check) end

---Sets whether closing leaves the write-ahead log as it is, even for the file's last connection.
---@param keep boolean
function Database:keep_log(keep) end

---Bytes of the main file, whatever its log says. They are zeros past its end.
---@param offset integer
---@param size integer # up to 64 KiB
---@return string
function Database:read_file(offset, size) end

---Queries fail with "timeout" once this long has passed. The limit does not go on the shelf.
---@param ms integer
function Database:limit_time(ms) end

---Ends the shared transaction now, rather than with the pass.
function Database:end_snapshot() end

function Database:close() end

---Closes the database, but keeps its connection and statements on a shelf, if that still exists.
---@param shelf integer
function Database:shelve(shelf) end

---@return boolean
function Database:is_read_only() end

---@param path string # or a `file:` URI; "" for a temporary database
---@param create? boolean
---@return tw.sqlite.Database
function sqlite.open(path, create) end

---A place for one idle connection, which any thread can reach by the number.
---@return { close: function } shelf, integer number
function sqlite.shelf() end

---@param shelf integer
---@return tw.sqlite.Database? # nil if none is there, or its file has been deleted or replaced
function sqlite.take(shelf) end

---Makes an empty file if there is none: for its owner alone, or with a model's mode and owners.
---@param path string
---@param model? string
---@return true? ok, string? message
function sqlite.make_file(path, model) end

---A connection of `tidewheel.sqlite`. Its failures are returned, not raised.
---@class tw.sqlite.Connection
local Connection = {}

---Runs SQL on a pool thread, or blocks where it cannot wait. A writer holds the file's lock from
---then until it is outside a transaction.
---@async
---@param shape "query"|"lists"|"script"
---@param ms number # how long it may take
---@param sql string
---@return any result # rows, or true for a script; false if a reader was asked to write
---@return any detail # the set of the keys of JSON columns, if any; or a failure's message
---@return string? code
function Connection:call(shape, ms, sql, ...) end

---From now on a fiber's calls run on the loop, and fail if they would wait or take long.
function Connection:serve() end

---@return "idle"|"open"|"broken" # "open" in a transaction; "broken" after a call was cut short
function Connection:state() end

---@return boolean # whether a statement has left something on it since this was last asked
function Connection:take_mark() end

---Stops a call that is under way, and rolls back.
function Connection:close() end

---@param path string
---@param writes boolean
---@return tw.sqlite.Connection # which its first call opens
function sqlite.connect(path, writes) end

return sqlite
