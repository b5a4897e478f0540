-- `scripts/test --bare` runs these on a build that has none of the optional libraries.
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"

local it = loop.wrap(it)
local IS_BARE = os.getenv "TIDEWHEEL_BARE" ~= nil

describe("a feature", function()
  for library, code in pairs {
    simdjson = [[require "tidewheel.json"]],
    sqlite3 = [[require "tidewheel.news.sql.sqlite"]],
    zlib = [[require "tidewheel.http.middleware.gzip"]],
    hiredis = [[require "tidewheel.redis"]],
    libpq = [[require "tidewheel.postgres"]],
    libxcrypt = [[require "tidewheel.core.crypt"]],
    gmime = [[require "tidewheel.news.mail.decode"]],
  } do
    it(("that needs %s loads, or names it if the build lacks it"):format(library), function(t)
      local result = process.tidewheel { "run", t:file(code) }
      assert.equal(IS_BARE and 1 or 0, result.status)
      assert.matches(IS_BARE and library or "^$", result.stderr)
    end)
  end
end)

describe("an optional library #optional", function()
  local LIBRARIES = { "libsqlite3", "libnghttp2", "libz%.", "libedit", "libgmime", "libcrypt%." }

  it("is not loaded until it is used", function(t)
    local script = t:file [[
      require "tidewheel"
      io.write(io.open("/proc/self/maps"):read "a")
    ]]
    local maps = process.output { process.TIDEWHEEL, "run", script }
    assert.matches("libssl", maps)
    for _, library in ipairs(LIBRARIES) do
      assert.not_matches(library, maps)
    end
  end)

  it("is found whatever package.cpath says", function(t)
    local script = t:file [[package.cpath = "" print(type(require "tidewheel.core.sqlite"))]]
    assert.equal("table\n", process.output { process.TIDEWHEEL, "run", script })
  end)

  it("is named if its binding was not installed", function(t)
    local program = require("spec.support.daemon").install(t)
    process.output { "sh", "-c", 'rm "$0"_sqlite-*.so', program }
    local result = process.run { program, "run", t:file [[require "tidewheel.core.sqlite"]] }
    assert.matches("cannot load sqlite3 for news store: .*tidewheel_sqlite", result.stderr)
  end)
end)

describe("every build", function()
  it("serves HTTP/1.1 and files, reloads, and answers at the prompt", function(t)
    local server = t:server {
      ["config.lua"] = [[return { control = "control", servers = {
        { listen = "127.0.0.1:0", protocol = "http", app = "app.lua" },
        { listen = "127.0.0.1:0", protocol = "http", root = "public" },
      } }]],
      ["app.lua"] = [[return function(req) return 200, {}, req.query.q end]],
      ["public/a.txt"] = "a file",
    }
    local control = server.folder.path .. "/control"
    process.output { process.TIDEWHEEL, "reload", control }
    assert.equal("tide", http.get(t:connect(server[1]), "/?q=tide").body)
    assert.equal("a file", http.get(t:connect(server[2]), "/a.txt").body)
    assert.matches("generation 2", process.output { process.TIDEWHEEL, "status", control })
    assert.equal("42\n", process.output { process.TIDEWHEEL, "repl", control, "-e", "6 * 7" })
  end)
end)
