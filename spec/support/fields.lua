--- Assigning every name that our source holds, to see that no field of a user's reaches ours. It is
--- also loaded by servers, so it needs nothing but Lua.
local fields = {}

local function used() error "the framework used a field of the user's" end

---Raises at any use, and is true where a test is all that is made of it.
fields.POISON = setmetatable({}, { __index = used, __newindex = used, __call = used, __len = used })

local names

---Every word of the Lua and C source under the current folder.
---@return string[]
function fields.names()
  if names then return names end
  local source <close> = assert(io.popen "find lua src -type f -exec cat {} +")
  local seen = {}
  names = {}
  for name in source:read("a"):gmatch "[%a_][%w_]*" do
    if not seen[name] then names[#names + 1] = name end
    seen[name] = true
  end
  assert(seen.origin and seen.event_step, "the source was not found")
  return names
end

---Gives `value` to all the names but those in the string `spared`, and returns those that the
---object refused.
---@return string[]
function fields.assign(object, value, spared)
  local kept, refused = {}, {}
  for name in (spared or ""):gmatch "%S+" do
    kept[name] = true
  end
  local function set(name) object[name] = value end
  for _, name in ipairs(fields.names()) do
    if not kept[name] then
      if pcall(set, name) then
        assert(object[name] == value, name .. " does not hold what it was given")
      else
        refused[#refused + 1] = name
      end
    end
  end
  return refused
end

return fields
