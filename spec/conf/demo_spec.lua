local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local process = require "spec.support.process"

---The demo's app, with the manual where an installation has it. Returns the server's URL.
local function serve(t)
  local contents = {
    ["examples/config.lua"] = [[
      return { servers = { { listen = "127.0.0.1:0", protocol = "http", app = "demo/app.lua" } } }]],
  }
  for from, to in pairs { ["conf/demo"] = "examples/demo", docs = "." } do
    for _, path in ipairs(files.beneath(from)) do
      contents[to .. path:sub(#from + 1)] = files.read(path)
    end
  end
  local config = t:folder(contents).path .. "/examples/config.lua"
  return "http://" .. t:server({}, { config = config, listeners = 1 })[1].address
end

describe("the demo's front page", function()
  it("leads only to what is served", function(t)
    local url, count = serve(t), 0
    for path in process.curl(url .. "/").stdout:gmatch 'href="(/[^"]*)"' do
      assert.matches("^HTTP/1.1 200", process.curl("-I", url .. path).stdout, nil, nil, path)
      count = count + 1
    end
    assert.is_true(count > 5)
  end)

  it("has a search that finds the demo's mail", function(t)
    local url = serve(t)
    local action, word = process.curl(url .. "/").stdout:match 'action="([^"]*)".-value="(%w+)"'
    assert.matches("Spring tides", process.curl(url .. action .. "?q=" .. word).stdout)
  end)

  it("has a form whose text comes back as text", function(t)
    local reply =
      process.curl("-i", "--data-urlencode", "text=<b> café", serve(t) .. "/echo").stdout
    assert.matches("text/plain; charset=utf%-8\r\n.*\r\n<b> café\n$", reply)
  end)

  it("has a countdown that a browser does not hold back", function(t)
    local head = process.curl("-I", serve(t) .. "/countdown").stdout
    assert.matches("x-content-type-options: nosniff", head, 1, true)
  end)
end)
