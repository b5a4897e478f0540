-- The guide's own commands, with certbot and Pebble, Let's Encrypt's authority for tests.
local certs = require "spec.support.certs"
local examples = require "spec.support.examples"
local files = require "spec.support.files"
local json = require "tidewheel.json"
local ports = require "spec.support.ports"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

local it = require("spec.support.loop").wrap(it)

local PAGE = "docs/certificates.md"

local function loopback() return "127.0.0.1:" .. ports.free() end

local function keep_running(t, argv)
  local running = process.start(argv)
  t:defer(function() running:close() end)
end

---Starts an authority that finds every name at `http_port` on loopback. Returns the address of its
---directory, and the path of its root certificate.
local function start_pebble(t, http_port)
  local api, management, dns = loopback(), loopback(), loopback()
  local settings =
    { listenAddress = api, managementListenAddress = management, httpPort = http_port }
  settings.certificate, settings.privateKey = certs.server().cert, certs.server().key
  local names =
    "pebble-challtestsrv -defaultIPv6= -http01= -https01= -tlsalpn01= -dns01=%s -management=%s"
  keep_running(t, { "sh", "-c", "exec " .. names:format(dns, loopback()) })
  keep_running(t, {
    "pebble",
    "-dnsserver=" .. dns,
    "-config=" .. t:file(json.encode { pebble = settings }),
    env = { PEBBLE_VA_NOSLEEP = "1", PEBBLE_WFE_NONCEREJECT = "0", PEBBLE_AUTHZREUSE = "0" },
  })
  local root = t:file ""
  wait.till(
    "Pebble",
    function()
      return process.curl("--cacert", certs.ca(), "https://" .. api .. "/dir").status == 0
        and process.run({ "bash", "-c", ": </dev/tcp/" .. dns:gsub(":", "/") }).status == 0
        and process.curl(
            "--cacert",
            certs.ca(),
            "-fo",
            root,
            "https://" .. management .. "/roots/0"
          ).status
          == 0
    end
  )
  return "https://" .. api .. "/dir", root
end

---The page's text, with the system's folders under `root` and its group as ours.
local function relocated(text, root)
  for _, folder in ipairs { "/etc/tidewheel", "/var/www", "/run/tidewheel" } do
    text = text:gsub(folder, root .. folder)
  end
  return (text:gsub("%-g tidewheel", "-g " .. process.output({ "id", "-g" }):match "%d+"))
end

local function shell_steps(root)
  local steps = {}
  for code in files.read(PAGE):gmatch "```sh(\n.-)```" do
    steps[#steps + 1] = relocated(code:gsub("\n   ", "\n"), root)
  end
  return table.unpack(steps)
end

describe("the guide to certificates", function()
  local page = examples.of(PAGE)

  it("starts a site without a certificate, gets the first, and renews it", function(t)
    local folder, http_port = t:folder { ["run/tidewheel/.keep"] = "" }, ports.free()
    local directory, root = start_pebble(t, http_port)
    folder:write(
      "cli.ini",
      ([[
server = %s
config-dir = certbot
work-dir = certbot
logs-dir = certbot
agree-tos = true
register-unsafely-without-email = true
non-interactive = true
]]):format(directory)
    )
    local path = process.output({ "dirname", process.TIDEWHEEL }):match "[^\n]+"
      .. ":"
      .. os.getenv "PATH"
    local function run(commands)
      process.output {
        "sh",
        "-ec",
        'certbot() { command certbot --config cli.ini "$@"; }\n' .. commands,
        cwd = folder.path,
        env = { PATH = path, REQUESTS_CA_BUNDLE = certs.ca(), no_proxy = "*" },
      }
    end

    local make_folders, write_hook, ask = shell_steps(folder.path)
    run(make_folders)
    folder:write("var/www/html/index.html", "home")
    local text = relocated(page:text "config.lua", folder.path)
    text = text:gsub("%[::%]:80", "127.0.0.1:" .. http_port):gsub("%[::%]:443", "127.0.0.1:0")
    local config = folder:write("etc/tidewheel/config.lua", text)
    local server = t:server({ ["config.lua"] = text }, { config = config })
    server:expect_log "tls/example.org/fullchain.pem is pending"

    local function visit()
      local routes = {
        "--connect-to",
        "example.org:80:" .. server[1].address,
        "--connect-to",
        "example.org:443:" .. server[2].address,
      }
      return process.curl(
        "-L",
        "--cacert",
        root,
        "-w",
        "%{certs}",
        "http://example.org/",
        table.unpack(routes)
      )
    end
    local function assert_serves_latest()
      local issued = files.read(folder.path .. "/certbot/live/example.org/cert.pem")
      local result = visit()
      assert.matches("^home", result.stdout .. result.stderr)
      assert.matches(issued, result.stdout, 1, true)
      return issued
    end

    assert.equal(35, visit().status) -- redirected, to a handshake that fails
    run(write_hook .. ask)
    local first = assert_serves_latest()
    run "certbot renew --force-renewal --no-random-sleep-on-renew"
    assert.not_equal(first, assert_serves_latest())
  end)

  it("serves the hosts that have their certificates, over TLS 1.3 alone", function(t)
    local pair = certs.issue "a.example.org"
    local server = t:server {
      ["config.lua"] = page:text "hosts.lua",
      ["public/index.html"] = "home",
      ["tls/example.org/.keep"] = "",
      ["tls/a.example.org/fullchain.pem"] = files.read(pair.cert),
      ["tls/a.example.org/privkey.pem"] = files.read(pair.key),
      ["tls/b.example.org/.keep"] = "",
    }
    local function visit(name, ...)
      return process.curl(
        "--cacert",
        certs.ca(),
        "--connect-to",
        "::" .. server[1].address,
        "https://" .. name,
        ...
      )
    end
    assert.equal("home", visit("a.example.org").stdout)
    assert.matches("protocol version", visit("a.example.org", "--tls-max", "1.2").stderr)
    assert.equal(35, visit("b.example.org").status)
    page:check_all_used()
  end)
end)
