local dap = require "spec.dap.support"
local examples = require "spec.support.examples"
local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local json = require "tidewheel.json"
local repl = require "spec.repl.support"

describe("the guide to editors", function()
  local page = examples.of "docs/editor.md"

  it("has settings for nvim-dap that attach and launch", function(t)
    local plugin = { adapters = {}, configurations = {} }
    load(page:text "nvim.lua", "nvim.lua", "t", { require = function() return plugin end })()
    local attach, launch = table.unpack(plugin.configurations.lua)
    local server = repl.shop(t)
    attach.socket = server:path(attach.socket)
    dap.start(t):ask("attach", attach)

    local config = 'return { servers = { { listen = "127.0.0.1:0", protocol = "shop.lua" } } }'
    launch.cwd = t:folder({ [launch.config] = config, ["shop.lua"] = repl.SHOP }).path
    local editor = dap.start(t)
    editor:ask("launch", launch)
    editor:ask "disconnect"
    page:check_all_used()
  end)

  it("has a manifest for VS Code that starts the adapter", function()
    local manifest = json.decode(files.read("docs/editor.md"):match "```json\n(.-)```")
    assert.same({ "dap" }, manifest.contributes.debuggers[1].args)
  end)
end)
