local files = require "spec.support.files"
local lfs = require "lfs"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"

local it, code, raised = loop.wrap(it), loop.code, loop.raised

describe("tw.read_file", function()
  it("reads empty, large and unsized files", function(t)
    local large = ("\0\r\n\255"):rep(1 << 20)
    assert.equal("", tw.read_file(t:file ""))
    assert.is_true(large == tw.read_file(t:file(large)))
    assert.matches("%[stack%]", tw.read_file "/proc/self/smaps")
  end)

  it("stops at max_size", function(t)
    assert.equal("four", tw.read_file(t:file "four", { max_size = 4 }))
    assert.equal("too_long", code(tw.read_file(t:file "five!", { max_size = 4 })))
    assert.equal("too_long", code(tw.read_file("/proc/self/smaps", { max_size = "1KiB" })))
  end)

  it("refuses a byte over 256 MiB by default, without reading it", function(t)
    local path = t:file ""
    process.output { "truncate", "--size", (256 << 20) + 1, path }
    local script = ([[
      local tw = require "tidewheel"
      print(select(3, tw.run(tw.read_file, %q)))
      print(io.lines("/proc/self/status", "a")():match "VmHWM:%%s*(%%d+)" // 1024 < 200)
    ]]):format(path)
    assert.equal("too_long\ntrue\n", process.output { "lua5.4", "-e", script })
  end)

  it("names the file that it cannot read, and never hangs on one", function(t)
    local folder = t:folder().path
    local message = ("cannot read %s/absent: no such file or directory"):format(folder)
    assert.same({ nil, message, "not_found" }, { tw.read_file(folder .. "/absent") })
    assert.is_true(tw.execute({ "mkfifo", folder .. "/fifo" }).ok)
    assert.matches("not a regular file", select(2, tw.read_file(folder .. "/fifo")))
    assert.matches("not a regular file", select(2, tw.read_file(folder)))
    assert.matches("NUL", raised(tw.read_file, "a\0b"))
  end)
end)

describe("tw.write_file", function()
  it("never lets an earlier write, even a cancelled one, land on a later one", function(t)
    local path, large = t:file "", ("x"):rep(16 << 20)
    for _, cancels in ipairs { false, true } do
      local earlier = loop.parked(tw.write_file, path, large)
      tw.yield()
      if cancels then earlier:cancel() end
      assert(tw.write_file(path, "later", { sync = false }))
      assert.equal(not cancels, (pcall(earlier.await, earlier)))
      assert.equal(5, #tw.read_file(path))
    end
  end)

  it("is finished under a shield while the loop stops", function(t)
    local path = t:file "old"
    local script = t:file(([[
      local tw = require "tidewheel"
      pcall(tw.run, function()
        tw.fiber(tw.shield, "1h", tw.write_file, %q, "new")
        tw.yield()
        error "stop"
      end)
    ]]):format(path))
    process.output { process.TIDEWHEEL, "run", script }
    assert.equal("new", tw.read_file(path))
  end)

  it("makes a file as io.open would, and leaves nothing else", function(t)
    local folder = t:folder { model = "" }
    local path = folder.path .. "/" .. ("n"):rep(255)
    assert(tw.write_file(path, "new\0"))
    assert.equal("new\0", files.read(path))
    assert.equal(2, #files.list(folder.path))
    assert.equal(
      lfs.attributes(folder.path .. "/model", "permissions"),
      lfs.attributes(path, "permissions")
    )
  end)

  it("sets a mode, and keeps the one that a file has", function(t)
    local path = t:file "old"
    assert(tw.write_file(path, "secret", { mode = "640" }))
    assert(tw.write_file(path, "another"))
    assert.equal("rw-r-----", lfs.attributes(path, "permissions"))
    assert.matches("mode must be", raised(tw.write_file, path, "", { mode = 644 }))
    assert.matches("octal", raised(tw.write_file, path, "", { mode = "rw" }))
  end)

  it("writes through a symbolic link", function(t)
    local real, link = t:file "old", t:folder().path .. "/link"
    assert(lfs.link(real, link, true))
    assert(tw.write_file(link, "new"))
    assert.same({ "new", "link" }, { files.read(real), lfs.symlinkattributes(link, "mode") })
  end)

  it("never shows a reader part of a file", function(t)
    local size = 1 << 18
    local path = t:file(("a"):rep(size))
    tw.nursery(function(n)
      for letter in ("bcd"):gmatch "." do
        n:spawn(function()
          for _ = 1, 20 do
            assert(tw.write_file(path, letter:rep(size), { sync = false }))
            local content = files.read(path)
            assert.is_true(content == content:sub(1, 1):rep(size))
          end
        end)
      end
    end)
  end)

  it("refuses what is not a file, and a missing folder", function(t)
    local folder = t:folder().path
    assert.is_true(tw.execute({ "mkfifo", folder .. "/fifo" }).ok)
    assert.matches("not a regular file", select(2, tw.write_file(folder .. "/fifo", "")))
    assert.equal("not_found", code(tw.write_file(folder .. "/no/file", "")))
  end)

  it("keeps the old content if the new cannot be written in full", function(t)
    local folder = t:folder { kept = "old" }
    local script = t:file [[
      local tw = require "tidewheel"
      print(tw.run(tw.write_file, "kept", ("x"):rep(9000)))
    ]]
    local argv = { "prlimit", "--fsize=4096", process.TIDEWHEEL, "run", script, cwd = folder.path }
    assert.matches("cannot write kept: file too large", process.output(argv))
    assert.same({ "kept" }, files.list(folder.path))
    assert.equal("old", files.read(folder.path .. "/kept"))
  end)
end)
