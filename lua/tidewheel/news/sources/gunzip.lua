--- Blocking reads of a file that may be gzipped.
local MAGIC, CHUNK = "\31\139", 64 * 1024

local gunzip = {}

---Gives the text of each member in pieces. As gzip does, it ignores any other bytes after one.
---@param file file*
---@param input string # what has been read of the file
---@return fun(): string?, string?
local function inflating(file, input)
  local inflater, used, between = require("tidewheel.core.zlib").inflater(), 0, true
  return function()
    while true do
      if #input - used < #MAGIC then
        local more, problem = file:read(CHUNK)
        if problem then return nil, problem end
        input, used = input:sub(used + 1) .. (more or ""), 0
      end
      if between and input:sub(used + 1, used + #MAGIC) ~= MAGIC then return nil end
      local text
      text, used, between = inflater:feed(input, used)
      if not text then return nil, "the gzip data is damaged" end
      if text ~= "" then return text end
      if input == "" then return nil, "the gzip data is cut short" end
    end
  end
end

---@class tw.news.Gunzipped
---@field read fun(...): string?, string? # the next piece; nil alone at the end
---@field close fun(...)
---@field is_gzipped? true # known after the first read

---@param path? string # standard input without one
---@return tw.news.Gunzipped? file
---@return string? message
function gunzip.open(path)
  local file, problem = io.stdin, nil ---@type file*?, string?
  if path then
    file, problem = io.open(path, "rb")
  end
  if not file then return nil, problem end

  local next_piece
  local function read(self)
    if next_piece then return next_piece() end
    local first, failure = file:read(CHUNK)
    if first and first:sub(1, #MAGIC) == MAGIC then
      next_piece, self.is_gzipped = inflating(file, first), true
      return next_piece()
    end
    next_piece = function() return file:read(CHUNK) end
    return first, failure
  end
  return { read = read, close = function() return path and file:close() end }
end

return gunzip
