local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local plain_it, it, raised = it, loop.wrap(it), loop.raised
local MODULE = "spec.system.offloaded"

local function call(...) return tw.offload(MODULE, ...) end

local function exists(path) return os.rename(path, path) end

---Occupies `count` threads until the function that it returns is called.
local function hold_threads(t, count)
  local folder, fibers = t:folder(), {}
  for i = 1, count do
    local begun = folder.path .. "/" .. i
    fibers[i] = tw.fiber(call, "hold", begun, folder.path .. "/gate")
    wait.till("a thread to begin", function() return exists(begun) end)
  end
  return function() folder:write("gate", "") end, fibers
end

describe("tw.offload", function()
  it("copies plain data in and out", function()
    local value = { list = { 1, 2.5, "three" }, [true] = ("\0"):rep(1 << 20) }
    assert.same({ n = 3, value, nil, false }, table.pack(call("echo", value, nil, false)))
    assert.equal("[1]", call("encode", { 1 }))
    assert.equal("AB", tw.offload("string", "upper", "ab"))
  end)

  it("keeps a thread's state between calls", function()
    local highest = 0
    for _ = 1, 5 do
      highest = math.max(highest, call "count")
    end
    assert.is_true(highest > 1)
  end)

  it("raises the function's error, with where it arose", function()
    assert.matches(
      "went wrong\nstack traceback:.*offloaded.lua:%d+",
      raised(call, "fail", "went wrong")
    )
    assert.same({ code = 7 }, raised(call, "fail", { code = 7 }))
    assert.matches("^an object", raised(call, "fail_with_object"))
  end)

  it("says what is missing or cannot be copied", function()
    assert.matches("module 'no.such' not found", raised(tw.offload, "no.such", "f"))
    assert.matches("has no function absent", raised(call, "absent"))
    assert.matches("a function is not plain data", raised(call, "echo", print))
    assert.matches("a function is not plain data", raised(call, "give_function"))
    assert.matches("names of a module", raised(tw.offload, print))
  end)

  it("carries long strings both ways, in any place and as an error", function()
    local long, other = ("ebb\0"):rep(1 << 16), ("flood"):rep(1000)
    local values = table.pack(nil, long, { other }, other, nil)
    assert.same(values, table.pack(call("echo", table.unpack(values, 1, values.n))))
    assert.truthy(raised(call, "fail", other):find(other, 1, true))
  end)

  it("refuses the loop on the other side, but not files and names", function(t)
    for _, name in ipairs { "await_sleep", "run", "fiber", "signal", "child", "udp", "offload" } do
      local argument = ({ signal = "HUP", child = { "true" }, udp = "127.0.0.1:0" })[name]
      local err = raised(call, "tw", name, argument or "string", name == "offload" and "len" or nil)
      assert.matches(
        name == "run" and "function expected" or "cannot be used in offloaded code",
        err
      )
    end
    assert.equal("text", call("tw", "read_file", t:file "text"))
    assert.same({ "127.0.0.1" }, call("tw", "resolve", "127.0.0.1"))
  end)

  it("follows package.path as it is at the call", function(t)
    local path = package.path
    t:defer(function() package.path = path end)
    package.path = t:folder({ ["late.lua"] = "return { f = function() return 5 end }" }).path
      .. "/?.lua;"
      .. path
    assert.equal(5, tw.offload("late", "f"))
  end)

  it("leaves the loop, files and lookups running while every thread is busy", function(t)
    local release, fibers = hold_threads(t, 4)
    local queued = tw.fiber(call, "echo", "queued")
    assert.equal("text", tw.read_file(t:file "text"))
    assert.is_table(tw.resolve "localhost")
    assert.is_false(queued:is_done())
    release()
    assert.equal("queued", queued:await())
    for _, fiber in ipairs(fibers) do
      assert.is_true(fiber:await())
    end
  end)

  it("returns at once when cancelled, and never begins what was queued", function(t)
    local release, fibers = hold_threads(t, 4)
    local never = t:folder().path .. "/never"
    assert.equal("timeout", raised(tw.with_timeout, 5, call, "touch", never).kind)
    for _, fiber in ipairs(fibers) do
      fiber:cancel()
      assert.equal("offload", raised(fiber.await, fiber).wait)
    end
    release()
    local release_again, holders = hold_threads(t, 4) -- so the queue has been worked through
    release_again()
    for _, fiber in ipairs(holders) do
      fiber:await()
    end
    assert.is_nil(exists(never))
  end)

  it("gives each caller its own result while others are cancelled at random", function()
    math.randomseed(47)
    local answered = 0
    tw.nursery(function(n)
      for id = 1, 50 do
        n:spawn(function()
          for round = 1, 40 do
            local limit = round % 2 == 0 and math.random() / 2 or nil
            local ok, got = pcall(tw.with_timeout, limit, call, "echo", { id, round })
            if ok then answered = answered + 1 end
            assert(ok and got[1] == id and got[2] == round or limit and got.kind == "timeout")
          end
        end)
      end
    end)
    assert.is_true(answered >= 50 * 20)
  end)

  it("blocks signals in its threads, but not in their children", function()
    local own, childs = call "masks"
    assert.equal(1 << 14, tonumber(own, 16) & 1 << 14) -- TERM
    assert.equal(0, tonumber(own, 16) & 1 << 10) -- SEGV
    assert.equal(0, tonumber(childs, 16))
  end)
end)

describe("the thread pool", function()
  plain_it("is no deadlock while it works, and hides none once idle", function()
    local report = raised(tw.run, function()
      tw.offload("socket", "sleep", 0.02)
      tw.channel(0):get()
    end)
    assert.matches("deadlock.*get", report)
    assert.not_matches("offload\n", report)
  end)

  plain_it("holds virtual time back", function()
    tw.run({ virtual = true }, function()
      tw.with_timeout(1, tw.offload, "socket", "sleep", 0.02)
      assert.equal(0, tw.now())
    end)
  end)

  for _, command in ipairs { { process.TIDEWHEEL, "run" }, { "lua5.4" } } do
    local name = command[1]:match "[^/]*$"
    local function argv_for(folder)
      local argv = { table.unpack(command) }
      table.insert(argv, folder.path .. "/main.lua")
      return argv
    end

    it("closes idle states at the exit of " .. name .. ", and leaves busy ones", function(t)
      local folder = t:folder {
        ["slow.lua"] = [[
          local goodbye = setmetatable({}, { __gc = function() print "closed" end })
          local function spin() while true do end end
          return { quick = function() return goodbye and 1 end, spin = spin }
        ]],
        ["main.lua"] = [[
          package.path = arg[0]:gsub("main", "?") .. ";" .. package.path
          local tw = require "tidewheel"
          tw.run(function()
            local spinner = tw.fiber(tw.offload, "slow", "spin")
            tw.yield()
            print(tw.offload("slow", "quick"))
            spinner:cancel()
          end)
        ]],
      }
      assert.equal("1\nclosed\n", process.output(argv_for(folder)))
    end)

    it("lets a call go on using OpenSSL while " .. name .. " exits", function(t)
      local folder = t:folder {
        ["sign.lua"] = [[
          local crypto = require "tidewheel.crypto"
          return { for_ever = function(mark)
            io.open(mark, "w"):close()
            while true do crypto.hmac("sha256", crypto.random(8), "text") end
          end }
        ]],
        ["main.lua"] = [[
          package.path = arg[0]:gsub("main", "?") .. ";" .. package.path
          require("tidewheel.crypto").random(8)
          local tw, mark = require "tidewheel", arg[0] .. ".mark"
          tw.run(function()
            local signer = tw.fiber(tw.offload, "sign", "for_ever", mark)
            repeat tw.await_sleep(5) until os.remove(mark) or signer:is_done()
            signer:cancel()
          end)
        ]],
      }
      for _ = 1, 10 do
        assert.same({ status = 0, stdout = "", stderr = "" }, process.run(argv_for(folder)))
      end
    end)
  end
end)
