--- The texts of the modules that offloaded code has required. Every later thread gets the same.
local pinned = {
  ---@type table<string, tw.SourceFile>
  files = {},
  ---By which a thread can tell that it lacks some.
  count = 0,
  ---@type fun(name: string, file: tw.SourceFile)?
  on_new = nil,
}

---@param name string
---@param file tw.SourceFile
---@return boolean is_new
function pinned.add(name, file)
  if pinned.files[name] then return false end
  pinned.files[name], pinned.count = file, pinned.count + 1
  return true
end

return pinned
