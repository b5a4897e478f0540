local daemon = require "spec.support.daemon"
local dap = require "spec.dap.support"
local it = require("spec.support.loop").wrap(it)
local repl = require "spec.repl.support"

local SCRIPT = [[
local tw = require "tidewheel"
local name = ...
tw.run(function()
  local greeting = "hello " .. name
  tw.fiber(function() tw.await_sleep(100) print(greeting) end)
end)
print(os.getenv "TIDE")
os.exit(3)
]]

local function launch(t, arguments)
  local editor = dap.start(t)
  editor:ask("launch", arguments)
  editor:event "initialized"
  return editor
end

describe("an editor that launches", function()
  it("a script stops in it, sees its output, and learns how it ended", function(t)
    local path = t:folder():write("hello.lua", SCRIPT)
    local editor = launch(t, { script = path, args = { "moon" }, env = { TIDE = "high" } })
    assert.is_true(editor:break_at(path, 5)[1].verified)
    editor:ask "configurationDone"
    local stop = editor:stop()
    assert.equal('"hello moon"', editor:evaluate("greeting", stop.frame).result)
    editor:break_at(path)
    editor:ask("continue", { threadId = stop.threadId })
    assert.equal(3, editor:event("exited").exitCode)
    local printed = {}
    for _, message in ipairs(editor.messages) do
      printed[#printed + 1] = message.event == "output" and message.body.output or nil
    end
    assert.equal("hello moon\nhigh\n", table.concat(printed))
    editor:event "terminated"
  end)

  it("a server needs no control socket, and the server ends with the adapter", function(t)
    local config = 'return { servers = { { listen = "127.0.0.1:0", protocol = "shop.lua" } } }'
    local folder = t:folder { ["config.lua"] = config, ["shop.lua"] = repl.SHOP }
    local editor = launch(t, { config = "config.lua", cwd = folder.path })
    assert.is_true(editor:break_at(folder.path .. "/shop.lua", 5)[1].verified)
    editor:ask "configurationDone"
    local address = editor:event("output", "listening on").output:match "listening on (%S+)"
    t:connect({ address = address }):write "21\n"
    assert.equal(5, editor:stop().frame.line)
    local worker = tonumber(editor:ask("threads").threads[1].name:match "%d+")
    editor.child:kill "KILL"
    daemon.await_exit(worker)
  end)

  it("in the folder that a mapping names finds the script there", function(t)
    local mapping = { localRoot = "/home/ann", remoteRoot = t:folder({ ["a.lua"] = SCRIPT }).path }
    local editor =
      launch(t, { script = "a.lua", args = { "" }, cwd = "/home/ann", pathMappings = { mapping } })
    editor:ask "configurationDone"
    assert.equal(3, editor:event("exited").exitCode)
  end)

  it("without debugging stops nothing", function(t)
    local path = t:folder():write("hello.lua", SCRIPT)
    local editor = launch(t, { script = path, args = { "moon" }, noDebug = true })
    assert.matches("without debugging", editor:break_at(path, 5)[1].message)
    editor:ask "configurationDone"
    assert.equal(3, editor:event("exited").exitCode)
  end)

  it("what cannot start is told why", function(t)
    local editor = dap.start(t)
    assert.matches("either `config` or `script`", editor:try("launch", { program = "a" }).message)
    assert.matches("needs a control socket", editor:try("attach").message)
    local path = t:folder():write("config.lua", "return { servers = ")
    assert.matches("did not start", editor:try("launch", { config = path }).message)
    editor:event("output", "near <eof>")
  end)
end)
