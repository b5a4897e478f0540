-- The table of layers in docs/architecture.md holds for the code.
local files = require "spec.support.files"

---Each folder that the table names, and its row. `{a,b}` stands for both.
local function read_layers()
  local layers, row = {}, 0
  for cell in files.read("docs/architecture.md"):gmatch "\n| (`[^|]*) |" do
    row = row + 1
    for stem, names in cell:gmatch "`([%w/]*){([%w,]*)}/`" do
      for name in names:gmatch "%w+" do
        layers[stem .. name] = row
      end
    end
    for folder in cell:gmatch "`([%w/]*)/`" do
      layers[folder] = row
    end
  end
  return layers
end

describe("a layer", function()
  local layers = read_layers()

  local function layer_of(path)
    return layers[path] or layer_of((assert(path:match "^(.*)/", path .. " is in no layer")))
  end

  local function upward_uses(folder, pattern, prefix)
    local found, seen = {}, 0
    for _, path in ipairs(files.beneath(folder)) do
      for used in files.read(path):gmatch(pattern) do
        seen = seen + 1
        if not path:find "^src/[^/]*$" and layer_of(prefix .. used:gsub("%.", "/")) > layer_of(path) then
          found[#found + 1] = path .. " uses " .. used
        end
      end
    end
    assert.is_true(seen > 100)
    return found
  end

  it(
    "in C includes only those above it",
    function() assert.same({}, upward_uses("src", '#include "(%w+)/', "src/")) end
  )

  it(
    "in Lua requires only those above it",
    function()
      assert.same({}, upward_uses("lua", "require%W+tidewheel%.([%w_.]+)", "lua/tidewheel/"))
    end
  )
end)
