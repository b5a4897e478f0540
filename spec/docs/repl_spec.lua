local commands = require "tidewheel.internal.repl.commands"
local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local loop = require "spec.support.loop"
local support = require "spec.repl.support"
local wait = require "spec.support.wait"

local PAGE = files.read "docs/debug-a-server.md"

---Figures, and the widths that go with them, differ from run to run.
local function outline(text)
  text = text:gsub("%f[%w][%d.]+m?s%f[%W]", "TIME"):gsub("127%.0%.0%.1:%d+", "PEER")
  text = text:gsub("fiber %d+", "fiber N"):gsub("%d+  await_sleep", "N await_sleep")
  return (text:gsub("%s+", " "):gsub("^ ", ""):gsub(" $", ""))
end

local function exchanges()
  local found = {}
  for block in PAGE:gmatch "```console\n(.-)```" do
    for line in block:gmatch "[^\n]*\n" do
      local typed = line:match "^5808[^>]*> (.*)\n"
      if typed then found[#found + 1] = { typed = typed, shown = "" } end
      if not typed then found[#found].shown = found[#found].shown .. line end
    end
  end
  return found
end

describe("the tutorial on debugging", function()
  loop.wrap(it)("finds and mends the demo's bug as it says", function(t)
    local source = files.read "conf/demo/lines.lua"
    local config = daemon.config(nil, '{ listen = "127.0.0.1:0", protocol = "demo/lines.lua" }')
    local server = daemon.start(t, nil, { ["config.lua"] = config, ["demo/lines.lua"] = source })
    local gone, prompt = t:connect(server[3]), support.prompt(t, server)
    gone:write "SLEEP 600000\n"
    gone:close()
    local fiber = wait.till(
      "the sleeper",
      function() return (support.value(server, ":connections")[1] or {}).fiber end
    )

    local client
    for _, exchange in ipairs(exchanges()) do
      if exchange.typed:find "^:reload" then
        local context, added = PAGE:match "```diff\n ([^\n]*\n)%+([^\n]*\n)"
        local _, after = source:find(context, 1, true)
        server:write("demo/lines.lua", source:sub(1, after) .. added .. source:sub(after + 1))
      end
      prompt:enter((exchange.typed:gsub("^:stack 16", ":stack " .. fiber)))
      if exchange.typed == ":wait" then
        client = t:connect(server[3])
        client:write "SLEEP 90000\n"
      end
      assert.equal(outline(exchange.shown), outline(prompt:output()))
    end
    assert.equal("awake", client:read_line())
    assert.equal("too long", client:ask "SLEEP 90000")
  end)
end)

describe("the prompt's page", function()
  it("names every command", function()
    local page = files.read "docs/repl.md"
    for _, command in ipairs(commands.list) do
      assert.matches("`:" .. command.name .. "[ `]", page)
    end
  end)
end)
