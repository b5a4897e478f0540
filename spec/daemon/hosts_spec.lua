local certs = require "spec.support.certs"
local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"

local it = loop.wrap(it)

local function config(name, issued_to)
  local own, host = certs.server(), certs.issue(issued_to)
  local entry = [[{ listen = "127.0.0.1:0", protocol = "echo.lua",
    tls = { cert = %q, key = %q, hosts = { [%q] = { cert = %q, key = %q } } } }]]
  return daemon.config("", entry:format(own.cert, own.key, name, host.cert, host.key))
end

describe("a certificate in tls.hosts", function()
  it("that does not cover its name fails a check, a start and a reload", function(t)
    local server = daemon.start(t)
    for name, issued_to in pairs { ["*.test"] = "a.test", ["b.test"] = "*.b.test" } do
      server:write("config.lua", config(name, issued_to))
      local elsewhere = t:folder(daemon.site("", { ["config.lua"] = config(name, issued_to) }))
      for _, result in ipairs {
        process.tidewheel { "check", server:path "config.lua" },
        server:run "reload",
        process.tidewheel { "serve", elsewhere.path .. "/config.lua" },
      } do
        assert.equal(1, result.status)
        assert.matches("does not cover " .. name, result.stderr, 1, true)
      end
    end
    server:expect_log "reload failed"
  end)

  it("may cover it with a wildcard, in any case", function(t)
    for _, name in ipairs { "*.b.test", "A.b.test" } do
      local folder = t:folder(daemon.site("", { ["config.lua"] = config(name, "*.b.test") }))
      assert.equal(0, process.tidewheel({ "check", folder.path .. "/config.lua" }).status)
    end
  end)
end)

describe("a bad pair that follows a good one like it", function()
  local function made(t, flags)
    local path = t:file ""
    local request = 'openssl req -x509 -nodes -subj "/CN=*.b.test" -out "$0" -keyout "$0" '
    process.output { "sh", "-c", request .. flags, path }
    return path
  end

  local function problem_of(good, bad)
    local hosts = { ["a.b.test"] = good, ["z.b.test"] = bad }
    local listener <close>, problem =
      tw.listen("127.0.0.1:0", print, { tls = certs.server { hosts = hosts } })
    assert.is_nil(listener)
    return problem
  end

  it("is refused for its key, its name or its chain", function(t)
    local good, other = certs.issue "*.b.test", certs.issue "a.test"
    local text = files.read(good.cert)
    local function chained(more) return { cert = t:file(text .. more), key = good.key } end
    for problem, bad in pairs {
      ["does not match the certificate"] = { cert = good.cert, key = other.key },
      ["does not cover z.b.test"] = other,
      ["cannot use the key"] = { cert = good.cert },
      ["cannot use the certificate"] = chained(text:sub(1, 200)),
      ["not an unencrypted PEM"] = chained((text:gsub("\nMII", "\nAAA", 1))),
      ["ca key too small"] = chained(files.read(made(t, "-newkey rsa:512"))),
    } do
      assert.matches(problem, problem_of(good, bad), 1, true)
    end
  end)

  it("is refused for a weak key or signature", function(t)
    local good, weak = made(t, "-newkey rsa:2048"), made(t, "-newkey rsa:512")
    assert.matches("ee key too small", problem_of({ cert = good }, { cert = weak }))
    local function signed(digest)
      local flags =
        "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -addext basicConstraints=CA:FALSE -CA %s -CAkey %s -%s"
      local issuer = certs.server()
      return { cert = made(t, flags:format(issuer.cert, issuer.key, digest)) }
    end
    assert.matches("md too weak", problem_of(signed "sha256", signed "sha1"))
  end)
end)

describe("a pending certificate", function()
  local function entry(cert, more)
    local server = [[{ listen = "127.0.0.1:0", protocol = "echo.lua", tls = { cert = %q, %s } }]]
    return daemon.config("", server:format(cert, more or "pending = true"))
  end

  local function both() return files.read(certs.server().cert) .. files.read(certs.server().key) end

  it("passes a check with a warning, and hides no mistyped path", function(t)
    for text, said in pairs {
      [entry "empty/a.pem"] = "0 .*warning: the certificate empty/a.pem is pending",
      [entry("empty/a.pem", "")] = "1 .*empty/a.pem: No such file",
      [entry "emtpy/a.pem"] = "1 .*No such file.*only while emtpy/ is an empty folder",
      [entry "full/b.pem"] = "1 .*No such file.*only while full/ is an empty folder",
      [entry("full/a.pem", "key = 'empty/key', pending = true")] = "1 .*empty/key: No such file",
    } do
      local site = { ["config.lua"] = text, ["empty/.keep"] = "", ["full/a.pem"] = both() }
      local result =
        process.tidewheel { "check", t:folder(daemon.site("", site)).path .. "/config.lua" }
      assert.matches("^" .. said, result.status .. " " .. result.stderr)
    end
  end)

  it("comes with a reload, not with a new worker, and is never given up", function(t)
    local server = daemon.start(t, "", { ["config.lua"] = entry "tls/a.pem", ["tls/.keep"] = "" })
    server:write("tls/a.pem", "half of a file")
    server:crash(server:workers(1)[1])
    server:workers(1)
    assert.is_nil((t:connect(server[3]):start_tls()))
    server:write("tls/a.pem", both())
    server:reload()
    assert.is_true(t:connect(server[3]):start_tls())
    os.remove(server:path "tls/a.pem")
    assert.matches("tls/a.pem has gone", server:run("reload").stderr)
    server:expect_log "reload failed"
    assert.is_true(t:connect(server[3]):start_tls())
  end)
end)
