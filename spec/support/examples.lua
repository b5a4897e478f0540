--- The Lua examples of a manual page, as files in a temporary folder.
---
--- Each ```lua block starts with a comment that names it, such as `-- echo.lua`. In a script, a
--- `--> text` comment is a line that it must print. A spec must use every block of its page.
local files = require "spec.support.files"
local process = require "spec.support.process"

local examples = {}

local Page = {}
Page.__index = Page

function examples.of(path)
  local page = setmetatable({ blocks = {}, unused = {}, path = path }, Page)
  for code in files.read(path):gmatch "\n```lua\n(.-)```" do
    local name = code:match "^%-%- ([%w_/-]+%.lua)"
    assert(name and not page.blocks[name], path .. " has an example without a name of its own")
    page.blocks[name], page.unused[name] = code, true
  end
  page.folder = files.folder(page.blocks)
  return page
end

---The text of an example, with the ports of its loopback addresses left for the system to choose.
function Page:text(name)
  self.unused[name] = nil
  local code = assert(self.blocks[name], ("%s has no example %s"):format(self.path, name))
  return (code:gsub('"127%.0%.0%.1:%d+"', '"127.0.0.1:0"'))
end

---What an example returns, loaded into this process.
function Page:load(name) return assert(load(self:text(name), "@" .. name))() end

---Runs a script with `tidewheel run`, beside the page's other examples, and checks what it prints.
function Page:run(name, env)
  local expected = {}
  for line in self:text(name):gmatch "%-%-> ([^\n]*)" do
    expected[#expected + 1] = line:gsub("%s+", " ") .. "\n"
  end
  local printed =
    process.output { process.TIDEWHEEL, "run", name, cwd = self.folder.path, env = env }
  require("luassert").equal(table.concat(expected), (printed:gsub("[\t ]+", " ")))
end

---Runs a spec with busted, from a folder. Returns how many cases passed, and raises if any did not.
function examples.bust(folder, name, env)
  local build = process.TIDEWHEEL:match "^(.*)/"
  local output = process.output {
    cwd = folder,
    env = env,
    "env",
    ("LUA_PATH=%s/lua/?.lua;%s/lua/?/init.lua;;"):format(build, build),
    ("LUA_CPATH=%s/?.so;;"):format(build),
    "busted",
    "--lua=lua5.4",
    "--no-auto-insulate",
    name,
  }
  return tonumber(output:match "(%d+) success")
end

---Runs a spec beside the page's other examples.
function Page:bust(name)
  self:text(name)
  return examples.bust(self.folder.path, name)
end

---Fails unless every example has been used.
function Page:check_all_used()
  local name = next(self.unused)
  if name then error(("no spec runs %s of %s"):format(name, self.path), 2) end
end

return examples
