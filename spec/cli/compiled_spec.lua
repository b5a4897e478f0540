local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local loop = require "spec.support.loop"
local process = require "spec.support.process"

local it = loop.wrap(it)

describe("a compiled module", function()
  local SCRIPT = [[
    local columns = require "tidewheel.internal.columns"
    print(debug.getinfo(columns.size, "S").source, columns.size(1))]]

  local function install(t)
    local program = daemon.install(t)
    local home, script = program:match "^(.*)/", t:file(SCRIPT)
    process.output { "cp", "-R", process.TIDEWHEEL:match "^(.*)/" .. "/compiled", home }
    local function run() return process.output { program, "run", script } end
    return run,
      home .. "/lua/tidewheel/internal/columns.lua",
      home .. "/compiled/tidewheel.internal.columns"
  end

  it("is used, and has the path of its source wherever that has moved", function(t)
    local run, source, compiled = install(t)
    files.write(compiled, (files.read(compiled):gsub("\x83 B", "\x83 C")))
    assert.equal("@" .. source .. "\t1 C\n", run())
  end)

  it("gives way to a source that has changed", function(t)
    local run, source = install(t)
    files.write(source, (files.read(source):gsub('" B"', '" b"')))
    assert.matches("1 b\n$", run())
  end)

  it("gives way to its source when it is cut short", function(t)
    local run, _, compiled = install(t)
    for _, length in ipairs { -20, 100, 0 } do
      files.write(compiled, files.read(compiled):sub(1, length))
      assert.matches("1 B\n$", run())
    end
  end)
end)
