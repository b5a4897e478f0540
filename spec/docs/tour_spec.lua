-- The pages for contributors name only what is in the tree.
local examples = require "spec.support.examples"
local files = require "spec.support.files"
local lfs = require "lfs"
local process = require "spec.support.process"

local function exists(folder, path)
  local before, names, after = path:match "^(.-){(.-)}(.*)$"
  if not before then return lfs.attributes(folder .. path) ~= nil end
  for name in names:gmatch "[^,]+" do
    if not exists(folder, before .. name .. after) then return false end
  end
  return true
end

---The paths in a page that lead nowhere. A path starts at the root, at src/ as an #include does, or
---at a folder that its section has named.
local function missing_paths(page)
  local missing = {}
  for section in (page:gsub("```.-```", ""):gsub("\n#", "\0")):gmatch "[^\0]+" do
    local folders = { "", "src/" }
    for path in section:gmatch "`([^`]+)`" do
      if
        path:find "^[%a.][%w_./{},]*$"
        and (path:find "/" or path:find "%.[ch]$" or path:find "%.lua$")
      then
        local found
        for _, folder in ipairs(folders) do
          found = found or exists(folder, path)
        end
        if not found then missing[#missing + 1] = path end
        folders[#folders + 1] = path:match "^.*/"
      end
    end
  end
  return missing
end

describe("the pages for contributors", function()
  for _, page in ipairs { "docs/architecture.md", "docs/contributing.md" } do
    it(
      "name only paths that exist, in " .. page,
      function() assert.same({}, missing_paths(files.read(page))) end
    )
  end

  it("would be found out if a file moved", function()
    local page =
      "`src/stream/` has `send.c` and `gone.c`, unlike `src/{wire,gone}/`.\n# B\n`send.c`"
    assert.same({ "gone.c", "src/{wire,gone}/", "send.c" }, missing_paths(page))
  end)

  it("name only C functions that a header declares", function()
    local declared = {}
    for _, path in ipairs(files.beneath "src") do
      for name in (path:find "%.h$" and files.read(path) or ""):gmatch "(tw_[%w_]+)%(" do
        declared[name] = true
      end
    end
    for name in files.read("docs/architecture.md"):gmatch "`(tw_[%w_]+)`" do
      assert.is_true(declared[name], name)
    end
  end)

  it("show a spec that passes", function()
    local page = examples.of "docs/contributing.md"
    local spec = page.folder:write("echo_spec.lua", page:text "echo_spec.lua")
    assert.matches(
      "1 success / 0 failures / 0 errors",
      process.output { "busted", "-o", "plainTerminal", spec }
    )
    page:check_all_used()
  end)
end)
