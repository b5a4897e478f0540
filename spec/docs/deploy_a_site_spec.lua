-- The tutorial's own commands, in its order.
local examples = require "spec.support.examples"
local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local process = require "spec.support.process"

local PAGE = "docs/deploy-a-site.md"

local function blocks(language)
  local found = {}
  for code in files.read(PAGE):gmatch("```" .. language .. "\n(.-)```") do
    found[#found + 1] = code
  end
  return table.unpack(found)
end

local function run(folder, commands)
  local path = process.TIDEWHEEL:match "^(.*)/" .. ":" .. os.getenv "PATH"
  local env = { PATH = path, no_proxy = "*" }
  return process.output { "sh", "-ec", commands, cwd = folder.path, env = env }
end

---Types the commands of a console block, and expects the rest of it as their output.
local function replay(server, block)
  local commands = {}
  local shown = block:gsub("%$ ([^\n]*\n)", function(command)
    commands[#commands + 1] = command:gsub("127%.0%.0%.1:8080", server[1].address)
    return ""
  end)
  assert.equal(shown, run(server.folder, table.concat(commands)))
end

describe("the tutorial on deploying a site", function()
  local page = examples.of(PAGE)
  local make_pages, make_users, check, change = blocks "sh"
  local first_visit, second_visit, after_change = blocks "console"

  ---A folder as the reader has it once the password file is made.
  local function prepare(t)
    local folder = t:folder { ["api.lua"] = page:text "api.lua" }
    run(folder, make_pages .. make_users)
    return folder
  end

  local function serve(t, folder, name, text)
    local server = t:server({ ["config.lua"] = text }, { config = folder:write(name, text) })
    return { server[1], folder = folder }
  end

  it(
    "begins with a folder",
    function(t) replay(serve(t, prepare(t), "try.lua", page:text "try.lua"), first_visit) end
  )

  it("adds an app and a password, and reloads", function(t)
    local folder = prepare(t)
    local server = serve(t, folder, "site.lua", page:text "site.lua")
    assert.matches("/drafts/ +root public.*users=users", run(folder, check))
    replay(server, second_visit)
    run(folder, change)
    replay(server, after_change)
  end)

  it("ends with the same site in the system's folders", function(t)
    local text = page:text("config.lua"):gsub("%[::%]:80", "127.0.0.1:0")
    text = text:gsub("/var/www/html", "public"):gsub('"/[%a/]+/tidewheel/', '"')
    text = text:gsub('"/run/tidewheel/', '"')
    replay(serve(t, prepare(t), "config.lua", text), first_visit .. second_visit)
    page:check_all_used()
  end)
end)
