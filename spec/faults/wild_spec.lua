local certs = require "spec.support.certs"
local files = require "spec.support.files"
local process = require "spec.support.process"
local system = require "system"

local SANITIZED = os.getenv "TIDEWHEEL_SANITIZE"
local SEED, CALLS = os.getenv "WILD_SEED" or 1, os.getenv "WILD_CALLS" or SANITIZED and 25 or 100
local ONLY = os.getenv "WILD_ONLY" -- the start of a name, such as "connection:write"

local ASAN = "%s:detect_leaks=0:max_allocation_size_mb=256:log_path=%s/report"

local function call_everything()
  local keys = certs.server()
  local folder <close> =
    files.folder { ["cert.pem"] = files.read(keys.cert), ["key.pem"] = files.read(keys.key) }
  local child <close> = process.start {
    env = {
      ASAN_OPTIONS = ASAN:format(os.getenv "ASAN_OPTIONS" or "", folder.path),
      UBSAN_OPTIONS = ("abort_on_error=1:log_path=%s/report"):format(folder.path),
      TMPDIR = folder.path,
      PGHOST = folder.path,
    },
    process.TIDEWHEEL,
    "run",
    "spec/faults/wild/main.lua",
    folder.path,
    SEED,
    CALLS,
    ONLY,
  }
  while child:is_running() do
    system.sleep(0.1)
  end
  local output = child:stdout()
  for _, name in ipairs(files.list(folder.path)) do
    local report = name:find "^report" and files.read(folder.path .. "/" .. name) or ""
    if report:find "ERROR" then output = output .. report:sub(1, 3000) .. "\n" end
  end
  if child:wait() ~= 0 then error(child:stderr():sub(-2000), 0) end
  return output
end

describe("a call with wrong arguments", function()
  it("never ends the process, nor hangs it", function()
    local called = {}
    local failures = call_everything():gsub("%f[^\n\0]ok ([^\n]*)\n", function(name)
      called[#called + 1], called[name] = name, true
      return ""
    end)
    if failures ~= "" then error(failures, 0) end
    assert.is_true(#called >= (ONLY and 1 or 1000))
    for _, name in
      ipairs(ONLY and {} or {
        "tidewheel.listen",
        "tidewheel.http.static",
        "tidewheel.core.mail.split",
        "tidewheel.core.postgres.parse",
        "http2_stream:write",
        "deflater:__close",
        "frame:decode",
        "service:idle",
        "cosocket:receiveuntil",
        "luasocket:receive",
      })
    do
      assert.is_true(called[name], name .. " was not called")
    end
  end)
end)
