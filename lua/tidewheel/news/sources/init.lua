--- Finds the messages at a path, whatever keeps them.
local file = require "tidewheel.news.sources.file"
local folder = require "tidewheel.news.sources.folder"
local inbox = require "tidewheel.news.sources.inbox"
local kind_of = require "tidewheel.news.kind_of"

---What a source hands its messages to. An origin tells the user where one came from.
---@class tw.news.Sink
---@field max_size integer # the text of a larger message need not be whole
---The store's own files. Closing one would drop the locks that SQLite holds on it.
---@field forbidden table<string, true>
---@field message fun(self, origin: string, text: string, size: integer, blob?: tw.news.Blob)
---@field note fun(self: tw.news.Sink, origin: string, reason: string) # rightly left out
---@field fail fun(self: tw.news.Sink, origin: string, reason: string) # could not be taken
---@field attempt fun(self: tw.news.Sink, origin: string, read: function, ...) # fails if it raises
---@field remark fun(self: tw.news.Sink, origin: string, text: string) # counts as nothing
---@field progress fun(self: tw.news.Sink)
---For a public-inbox: what earlier runs have left in the store, and what this one leaves.
---@field position fun(self: tw.news.Sink, source: string): string?
---@field blobs fun(self: tw.news.Sink, source: string): fun(): string?
---@field withdraw fun(self: tw.news.Sink, hash: string)
---@field mark fun(self: tw.news.Sink, positions: table<string, string>, high: integer)

local sources = {}

---Raises { message, [origin] } if the path cannot be read to its end.
---@param path string # "-" for standard input
---@param format? string
---@param sink tw.news.Sink
function sources.read(path, format, sink)
  if path == "-" then return file.read(nil, format, sink) end
  local kind, identity = kind_of(path)
  if sink.forbidden[identity] then error { message = "it is the store itself" } end
  if kind ~= "directory" then return file.read(path, format, sink) end
  path = path:match "^(.+)/$" or path
  local repositories = inbox.repositories(path)
  if repositories then return inbox.read(path, repositories, sink) end
  return folder.read(path, format, sink)
end

return sources
