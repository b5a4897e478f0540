local files = require "spec.support.files"
local process = require "spec.support.process"

local tidewheel = process.tidewheel

local function run(source, ...)
  local folder <close> =
    files.folder { ["script.lua"] = source, ["beside.lua"] = "return 'beside'" }
  return tidewheel { cwd = "/", "run", folder.path .. "/script.lua", ... }
end

describe("tidewheel", function()
  it("prints its version", function()
    local result = tidewheel { "--version" }
    assert.equal(0, result.status)
    assert.matches("^tidewheel %d+%.%d+%.%d+\n$", result.stdout)
  end)

  it("lists its commands, and explains each", function()
    local help = tidewheel { "--help" }
    assert.equal(0, help.status)
    for _, command in ipairs { "serve", "run" } do
      assert.matches("\n%s+" .. command .. "%s", help.stdout)
      assert.matches("^Usage: tidewheel " .. command, tidewheel({ command, "--help" }).stdout)
    end
  end)

  it(
    "lists them too when it is given none",
    function() assert.matches("\n%s+serve%s", tidewheel({}).stderr) end
  )

  it("says so when it is given a file in place of the control socket", function()
    for _, command in ipairs { "status", "reload", "stop", "repl" } do
      local result = tidewheel { command, "conf/demo.lua" }
      assert.equal(1, result.status)
      assert.matches("conf/demo.lua is not a socket", result.stderr)
    end
  end)

  it(
    "names the two that take a Lua file, when it is given only that",
    function()
      assert.matches("`run x.lua` for a script, `serve x.lua`", tidewheel({ "x.lua" }).stderr)
    end
  )

  it("fails with its usage on a missing or unknown command or argument", function()
    for _, argv in ipairs { {}, { "sevre" }, { "serve" }, { "run" }, { "--bogus" } } do
      local result = tidewheel(argv)
      assert.not_equal(0, result.status)
      assert.equal("", result.stdout)
      assert.matches("Usage: tidewheel", result.stderr)
    end
  end)
end)

describe("tidewheel run", function()
  it("runs a script from any directory, with its arguments and the modules beside it", function()
    local source = [[
      local tw = require "tidewheel"
      print(tw.run(function() tw.await_sleep(1) return require "beside" end), #arg, ...)
    ]]
    assert.same(
      { status = 0, stdout = "beside\t3\ta b\t--help\t--\n", stderr = "" },
      run(source, "a b", "--help", "--")
    )
  end)

  it(
    "reads a script with a BOM, a #! line and CRLF",
    function()
      assert.equal("ok\n", run("\u{FEFF}#!/usr/bin/env tidewheel\r\nprint 'ok'\r\n").stdout)
    end
  )

  it("does not pass over a configuration in silence", function()
    local result = run "return { servers = {} }"
    assert.equal(1, result.status)
    assert.matches("is a configuration: start it with `tidewheel serve`", result.stderr)
  end)

  it("does not take a tidewheel.lua in the folder for the module", function()
    local folder <close> = files.folder {
      ["script.lua"] = 'print(type(require("tidewheel").run))',
      ["tidewheel.lua"] = [[local _ = assert(require("tidewheel").run)
        return { servers = { { listen = "unix:a", protocol = function() end } } }]],
    }
    assert.equal("function\n", tidewheel({ cwd = folder.path, "run", "script.lua" }).stdout)
    assert.equal(0, tidewheel({ cwd = folder.path, "check", "tidewheel.lua" }).status)
  end)

  it("exits with the status that a fiber asks for", function()
    for _, close_state in ipairs { "false", "true" } do
      local source = [[
        local tw = require "tidewheel"
        tw.run(function()
          local listener = tw.listen("127.0.0.1:0", function(conn) conn:read_line() end)
          assert(tw.connect(listener.address))
          tw.fiber(function() tw.await_sleep(5) os.exit(7, %s) end)
          tw.await_sleep(60000)
        end)
      ]]
      assert.same({ status = 7, stdout = "", stderr = "" }, run(source:format(close_state)))
    end
  end)

  it("fails with the place of an error, in the script or in a fiber", function()
    local RUN = "local tw = require 'tidewheel'\ntw.run(function() %s end)"
    for source, pattern in pairs {
      ["\nlocal = 1"] = "script.lua:2:",
      ["\nerror 'boom'"] = "script.lua:2: boom",
      [RUN:format "error 'boom'"] = "script.lua:2: boom",
      [RUN:format "tw.with_timeout(1, function() tw.await_sleep(9000) end)"] = "script.lua:2",
    } do
      local result = run(source)
      assert.equal(1, result.status)
      assert.matches(pattern, result.stderr)
    end
  end)

  it("fails if the script meant to run something, but nothing ran it", function()
    for source, remedy in pairs {
      ['require("tidewheel").listen("127.0.0.1:0", print)'] = "listener open.*inside tw.run",
      ['require("tidewheel").fiber(print)'] = "fiber unfinished.*inside tw.run",
      ['return require("tidewheel").protocol "echo"'] = "give that to tw.listen",
    } do
      local result = run(source)
      assert.equal(1, result.status)
      assert.matches(remedy, result.stderr)
    end
  end)

  it("names a script that is missing", function()
    local result = tidewheel { "run", "missing.lua" }
    assert.equal(1, result.status)
    assert.matches("missing.lua", result.stderr)
  end)
end)

describe("the module in stock Lua", function()
  it("survives a reset during sendfile", function()
    local folder <close> = files.folder { big = ("x"):rep(8 << 20) }
    local source = [[
      local tw = require "tidewheel"
      tw.run(function()
        local listener <close> = tw.listen("unix:socket", function(conn) conn:write_file "big" end)
        for _ = 1, 5 do
          local conn = assert(tw.connect(listener.address))
          conn:read(1)
          conn:abort()
        end
      end)
      print "alive"
    ]]
    source = source
      :gsub("unix:socket", "unix:" .. folder.path .. "/socket")
      :gsub('"big"', ("%q"):format(folder.path .. "/big"))
    assert.equal("alive\n", process.output { "lua5.4", "-e", source })
  end)
end)
