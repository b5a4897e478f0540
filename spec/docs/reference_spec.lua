local files = require "spec.support.files"
local lfs = require "lfs"

local function pages()
  local paths = { "README.md" }
  for _, name in ipairs(files.list "docs") do
    if name:find "%.md$" then paths[#paths + 1] = "docs/" .. name end
  end
  return paths
end

local function has_anchor(path, anchor)
  for heading in ("\n" .. files.read(path)):gmatch "\n#+ ([^\n]+)" do
    if heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-") == anchor then return true end
  end
  return false
end

---A module's names. Those that load on first use are found in its annotations.
local function names_in(module)
  local names, source = {}, files.read(assert(package.searchpath(module, package.path)))
  for name in source:gmatch "\n%-%-%-@field ([%w_]+)" do
    names[name] = assert(require(module)[name], name .. " is declared but missing")
  end
  for name, value in pairs(require(module)) do
    names[name] = value
  end
  return names
end

describe("the manual", function()
  for _, module in ipairs { "tidewheel", "tidewheel.http" } do
    it("lists every name in " .. module, function()
      local heading = "## `" .. module:gsub("%.", "%%.") .. "`"
      local section, missing = files.read("docs/api.md"):match(heading .. "(.-)\n## "), {}
      local names = names_in(module)
      for name in pairs(names) do
        if not section:find("`" .. name .. "[(`]") then missing[#missing + 1] = name end
      end
      assert.same({}, missing)
      for cell in section:gmatch "\n| (`[^|]*)|" do
        for name in cell:gmatch "`([%w_]+)[^`]*`" do
          assert(names[name], name .. " is listed, but this spec did not find it in the module")
        end
      end
    end)
  end

  it("lists every module that one of its pages requires", function()
    local reference, missing = files.read "docs/api.md", {}
    for _, page in ipairs(pages()) do
      for module in files.read(page):gmatch 'require[ (]*"(tidewheel[%w_.]*)"' do
        if not reference:find("`" .. module .. "`", 1, true) then missing[module] = page end
      end
    end
    assert.same({}, missing)
  end)

  it("has no link that leads nowhere", function()
    local broken = {}
    for _, page in ipairs(pages()) do
      local prose = files.read(page):gsub("```.-```", ""):gsub("`[^`\n]*`", "")
      for file, anchor in prose:gmatch "%]%(([^):#]*)#?([^):]*)%)" do
        local path = file == "" and page or page:gsub("[^/]*$", "") .. file
        if not lfs.attributes(path) or (anchor ~= "" and not has_anchor(path, anchor)) then
          broken[#broken + 1] = ("%s: %s#%s"):format(page, file, anchor)
        end
      end
    end
    assert.same({}, broken)
  end)

  it("has each of its pages in the README", function()
    local readme, missing = files.read "README.md", {}
    for _, page in ipairs { table.unpack(pages(), 2) } do
      if not readme:find("(" .. page .. ")", 1, true) then missing[#missing + 1] = page end
    end
    assert.same({}, missing)
  end)
end)
