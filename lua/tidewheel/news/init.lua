--- Article stores: what the NNTP server needs from one, and how to open one.

---@class tw.news.Group
---@field name string
---@field low integer # the first article's number; high + 1 in an empty group
---@field high integer # the last number given out
---@field count integer
---@field status "y"|"n"|"m" # open to posts, closed, moderated
---@field description string
---@field created integer # Unix time
---@field creator string

---Where an article is filed.
---@class tw.news.Place
---@field group string
---@field number integer

---Every method may wait. What does not exist is nil or an empty page, and a read that fails raises.
---Text comes ready to send: in CRLF lines, dot-stuffed, without the final dot. A page covers as
---much of its range as suits one write; its second result is where the next page starts, if any.
---@class tw.news.Store
---@field group fun(self: tw.news.Store, name: string): tw.news.Group?
---Some of the groups whose names sort after `after` ("" to start), in order; none at the end.
---@field groups fun(self: tw.news.Store, after: string): tw.news.Group[]
---The message-id, head and body. Neither holds the blank line, and `part` says which are wanted.
---@field article fun(self: tw.news.Store, group: string, number: integer, part: tw.news.Part): string?, string?, string?
---Where an article is filed; an empty list if it was removed or rejected; nil if the id is new.
---@field find fun(self: tw.news.Store, message_id: string): tw.news.Place[]?
---The number and message-id of the nearest article after (1) or before (-1) a number.
---@field adjacent fun(self: tw.news.Store, group: string, number: integer, step: 1|-1): integer?, string?
---A page of lines as for OVER, each ending with the Xref field.
---@field overview fun(self: tw.news.Store, group: string, first: integer, last: integer): string, integer?
---A page of "number value" lines for any field, ":bytes" or ":lines", in any letter case.
---@field header fun(self: tw.news.Store, group: string, first: integer, last: integer, field: string): string, integer?
---A page of article numbers.
---@field numbers fun(self: tw.news.Store, group: string, first: integer, last: integer): string, integer?
---A page of message-ids.
---@field ids fun(self: tw.news.Store, group: string, first: integer, last: integer): string, integer?
---The number from which on a group's articles arrived at or after a Unix time.
---@field first_since fun(self: tw.news.Store, group: string, time: integer): integer?
---Files an article in those of the groups that exist, and returns once it is durable. Its Xref is
---replaced. It is refused with the code "duplicate", "no_group" or "bad_article"; any other code
---("busy", "full", "read_only", "io") is the store's trouble. A read-only store has no `add`.
---@field add? fun(self: tw.news.Store, article: tw.news.Article, groups: string[]): tw.news.Place[]?, string?, string?
---Remembers the id of an unwanted article, so that it is not taken when offered again.
---@field reject? fun(self: tw.news.Store, message_id: string): true?, string?, string?
---@field close fun(self: tw.news.Store)

---@alias tw.news.Part "article"|"head"|"body"|"stat"

---@class tw.news.Options
---@field server_name? string # for Xref and Path; "localhost" unless given
---@field create? boolean # make the store if there is none
---@field lock_timeout? integer # how long a write waits for other writers; 10 s unless given

local news = {}

---Opens the SQLite store in a file. Each process opens its own: a store does not survive a fork.
---@param path string
---@param options? tw.news.Options
---@return tw.news.SqlStore? store, string? message, string? code
function news.open(path, options) return require("tidewheel.news.sqlite").open(path, options or {}) end

return news
