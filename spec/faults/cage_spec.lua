local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local process = require "spec.support.process"

local ATTEMPTS = [[
local tw = require "tidewheel"
local caged, outside, pid, port, path = ...
if caged == "true" then
  require("tidewheel_cage").close(os.getenv "CHECKOUT", "/usr")
end
local function try(name, done) io.write(done and name .. " " or "") end
try("inside", io.open("file", "w"))
try("read", io.open(outside .. "/file"))
try("write", io.open(outside .. "/new", "w"))
try("remove", os.remove(outside .. "/file"))
try("signal", require("tidewheel.core.signal").send(tonumber(pid), 18))
tw.run(function()
  try("run", tw.execute { "true" })
  try("tcp", tw.connect("127.0.0.1:" .. port))
  try("unix", tw.connect("unix:" .. path))
  try("udp", tw.udp "127.0.0.1:0")
end)
]]

describe("the cage for wild calls", function()
  local function what_succeeds(t, caged)
    local inside, outside = t:folder { ["try.lua"] = ATTEMPTS }, t:folder { file = "" }
    local sleeper = t:own(process.start { "sleep", "60" })
    local path = outside.path .. "/socket"
    t:own(require("tidewheel").listen("unix:" .. path, type))
    local port = t:listen(type).port
    local argv =
      { process.TIDEWHEEL, "run", "try.lua", caged, outside.path, sleeper.pid, port, path }
    argv.cwd = inside.path
    argv.env = { CHECKOUT = require("lfs").currentdir(), ASAN_OPTIONS = "detect_leaks=0" }
    return process.output(argv), files.list(outside.path)
  end

  it("leaves a process nothing but its own folder", function(t)
    assert.equal("inside read write remove signal run tcp unix udp ", (what_succeeds(t, "false")))
    assert.same({ "inside ", { "file", "socket" } }, { what_succeeds(t, "true") })
  end)
end)
