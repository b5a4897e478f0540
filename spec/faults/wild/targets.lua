--- Finds what there is to call, so that a new binding or public name needs no entry here.
local files = require "spec.support.files"

local targets = {}

local API = files.read "docs/api.md"

local function sorted_keys(map)
  local keys = {}
  for key in next, map do
    if type(key) == "string" then keys[#keys + 1] = key end
  end
  table.sort(keys)
  return keys
end

local function module_names()
  local names = {}
  for _, path in ipairs(files.beneath "src/lua") do
    for name in files.read(path):gmatch "TW_EXPORT int luaopen_([%w_]+)" do
      names[name:gsub("^tidewheel_core_", "tidewheel.core."):gsub("_core$", ".core")] = true
    end
  end
  for name in API:gmatch "`(tidewheel[%w_.]*)`" do
    names[name] = true
  end
  names["tidewheel.compat.luasocket"] = nil -- it gives LuaSocket's own module, which is not ours
  return sorted_keys(names)
end

---Adds the functions in `value` to `found`, each once, as `{ name, fn }`.
local function gather(found, seen, name, value, depth)
  if value == nil or value ~= value or seen[value] then return end
  seen[value] = true
  if type(value) == "function" then found[#found + 1] = { name = name, fn = value } end
  if type(value) ~= "table" or depth == 0 then return end
  for _, key in ipairs(sorted_keys(value)) do
    gather(found, seen, name .. "." .. key, value[key], depth - 1)
  end
end

---The functions of every binding, and of every module in the API reference.
function targets.of_modules()
  local found, seen = {}, {}
  for _, name in ipairs(module_names()) do
    local module = require(name)
    if type(module) == "table" and getmetatable(module) then
      for word in API:gmatch "`([%w_]+)" do
        local _ = module[word] -- some are loaded on first use
      end
    end
    gather(found, seen, name, module, 2)
  end
  return found
end

---For a metatable that `getmetatable` does not give away.
local OPERATIONS = {
  { name = "[key]", fn = function(object, key) return object[key] end },
  { name = "[key]=", fn = function(object, key, value) object[key] = value end },
  { name = "tostring", fn = function(object) return tostring(object) end },
  { name = "<close>", fn = function(object) local _closed <close> = object end },
}

---Every name that might be a method's, since `__index` can be a function, or be hidden.
local METHOD_NAMES = {}

local function learn_names(folder)
  for _, path in ipairs(files.beneath(folder)) do
    local pattern = path:find "%.c$" and '{"([%w_]+)", ' or "\n[%w ]+[:.]([%w_]+)"
    for word in files.read(path):gmatch(pattern) do
      METHOD_NAMES[word] = true
    end
  end
end
learn_names "src/lua"
learn_names "lua/tidewheel"
METHOD_NAMES = sorted_keys(METHOD_NAMES)

---An object's methods and metamethods, as far as Lua can reach them without the debug library.
function targets.of_object(object)
  local found, seen = table.move(OPERATIONS, 1, #OPERATIONS, 1, {}), {}
  for _, name in ipairs(METHOD_NAMES) do
    local has, method = pcall(OPERATIONS[1].fn, object, name)
    if has then gather(found, seen, "." .. name, method, 0) end
  end
  gather(found, seen, "", getmetatable(object), 1)
  return found
end

return targets
