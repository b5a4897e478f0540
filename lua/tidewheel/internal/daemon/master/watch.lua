--- `serve --watch`: reloads when a file that a worker has read is saved. It compares contents, so
--- it does not matter how an editor saves, or on what kind of file system.
local source = require "tidewheel.internal.system.source"
local tw = require "tidewheel"

---@class tw.FileWatch
---@field failure? string # why the last reload failed
local watch = {}

local INTERVAL = 150

---@type table<string, string>
local texts = {}

---@param file tw.SourceFile
function watch.note(file) texts[file.path] = file.text end

---A file that is missing is probably in the middle of being replaced.
local function any_changed()
  local changed = false
  for path, known in pairs(texts) do
    local text = source.read(path) or known
    if text ~= known then
      texts[path], changed = text, true
    end
  end
  return changed
end

---Calls `reload` once each burst of changes is over. Never returns.
---@async
---@param reload async fun()
function watch.run(reload)
  local waiting = false
  while true do
    tw.await_sleep(INTERVAL)
    local changed = any_changed()
    if waiting and not changed then reload() end
    waiting = changed
  end
end

return watch
