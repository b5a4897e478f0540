--- The texts of the modules that offloaded code has required. Every later thread gets the same.
local pinned = {
  ---@type table<string, tw.SourceFile>
  files = {},
  ---Of all their editions, by which a thread can tell that it lacks some.
  count = 0,
  ---@type fun(name: string, file: tw.SourceFile)?
  on_new = nil,
}

---Adds a module, or a later edition of one.
---@param name string
---@param file tw.SourceFile|{ edition: integer? }
---@return boolean is_new
function pinned.add(name, file)
  local known = pinned.files[name] --[[@as table?]]
  local gain = (file.edition or 1) - (known and (known.edition or 1) or 0)
  if gain <= 0 then return false end
  pinned.files[name], pinned.count = file, pinned.count + gain
  return true
end

return pinned
