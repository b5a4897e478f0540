-- A C module is a source file and the header of the same name.
local files = require "spec.support.files"

---For each module under the folder, the set of other modules that it includes.
local function read_includes(folder)
  local includes = {}
  for _, path in ipairs(files.beneath(folder)) do
    local module = path:match "^src/(.*)%.[ch]$"
    if module then
      includes[module] = includes[module] or {}
      for used in files.read(path):gmatch '#include "([%w_/]+)%.h"' do
        includes[module][used] = used ~= module or nil
      end
    end
  end
  return includes
end

---One circle, such as "a -> b -> a", or nil.
local function find_circle(includes)
  local path, place, cleared = {}, {}, {}
  local function visit(module)
    if cleared[module] then return nil end
    if place[module] then return table.concat(path, " -> ", place[module]) .. " -> " .. module end
    path[#path + 1], place[module] = module, #path + 1
    for used in pairs(includes[module] or {}) do
      local circle = visit(used)
      if circle then return circle end
    end
    path[#path], cleared[module] = nil, true
  end
  for module in pairs(includes) do
    local circle = visit(module)
    if circle then return circle end
  end
end

describe("C modules", function()
  it(
    "do not include each other in a circle",
    function() assert.is_nil(find_circle(read_includes "src")) end
  )

  it("would be found out if the scheduler's lowest included its highest", function()
    local includes = read_includes "src/lua"
    includes["lua/fiber/fiber"]["lua/fiber/scheduler"] = true
    assert.matches("lua/fiber/fiber -> lua/fiber/scheduler", find_circle(includes), 1, true)
  end)
end)
