--- Whether a compressed copy was made from the file that now stands beside it. A newer date does
--- not show that, since `cp -p`, rsync and tar put an old version back with its old date.
local can_inflate, zlib = pcall(require, "tidewheel.core.zlib")

local SECOND = 1000000000
local MAX_COMPARED = 8 * 1024 * 1024 -- the loop waits meanwhile, once for each version
local MAX_VERDICTS = 16384

---By the versions of both files: true, false, or "unknown".
local verdicts, count = {}, 0

---@param packed string
---@param file file*
---@return boolean|"unknown"
local function inflates_to(packed, file)
  if not packed:find "^\31\139" then return "unknown" end
  local inflater <close>, at = zlib.inflater(), 0
  while true do
    local text, offset, whole = inflater:feed(packed, at)
    if not text or text ~= "" and file:read(#text) ~= text then return false end
    if text == "" and offset == #packed then return whole and not file:read(1) end
    at = offset
  end
end

---@return boolean|"unknown"
local function compare(found, copy, gzip, open_file)
  if not (gzip and can_inflate) or math.max(found.size, copy.size) > MAX_COMPARED then
    return "unknown"
  end
  local key = string.pack("jjjj", found.inode, found.changed, copy.inode, copy.changed)
  if verdicts[key] ~= nil then return verdicts[key] end
  local file <close> = open_file(found.name)
  if not file then return false end
  local verdict = inflates_to(gzip:read(copy.size) or "", file)
  if count == MAX_VERDICTS then
    verdicts, count = {}, 0
  end
  if found.settled and copy.settled then
    verdicts[key], count = verdict, count + 1
  end
  return verdict
end

---@param found tw.StaticFile
---@param copy tw.FileFacts
---@param gzip file*|false # the copy, if it is in that format
---@param open_file fun(name: string): file*?
---@return boolean
return function(found, copy, gzip, open_file)
  if copy.modified < found.modified then return false end
  local verdict = compare(found, copy, gzip, open_file)
  if verdict ~= "unknown" then return verdict == true end
  -- Compressors give a copy its file's date, some only to the second. A copy with a later date must
  -- also have been put there later, which the inode's time shows: no program can set that back.
  return copy.written == found.written
    or copy.written == found.modified * SECOND
    or copy.changed > found.changed
end
