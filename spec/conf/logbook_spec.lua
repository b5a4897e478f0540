local compat = require "spec.compat.support"
local examples = require "spec.support.examples"
local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local ports = require "spec.support.ports"
local postgres = require "spec.support.postgres"
local process = require "spec.support.process"
local redis = require "spec.support.redis"
local wait = require "spec.support.wait"

---It uses the real forms, in a frame, and then puts what the frame shows in the title.
local VISIT = [[<iframe src="/" style="width: 100%; height: 95vh; border: 0"></iframe><script>
const frame = document.querySelector("iframe");
const loaded = () => new Promise(resolve => frame.onload = resolve);
const find = selector => frame.contentDocument.querySelector(selector);
const press = selector => (find(selector).click(), loaded());
async function enter(button) {
  find("[name=email]").value = "Ann@example.org";
  find("[name=password]").value = "ebb and flow";
  await press(button);
}
loaded().then(async () => {
  await enter("[formaction]");
  const canvas = Object.assign(document.createElement("canvas"), { width: 320, height: 120 });
  Object.assign(canvas.getContext("2d"), { fillStyle: "teal" }).fillRect(0, 0, 320, 120);
  const png = Uint8Array.from(atob(canvas.toDataURL().split(",")[1]), c => c.charCodeAt(0));
  const chosen = new DataTransfer();
  chosen.items.add(new File([png], "sea.png"));
  find("[name=photo]").files = chosen.files;
  find("[name=note]").value = "Seals <b>ahoy</b>";
  await press("[action='/entries'] button");
  await press("[action='/logout'] button");
  await enter("button");
  document.title = find("article").innerText.match(/Seals.*/) + " " + find("img").naturalWidth;
});
</script>]]

local VISITED = [[
local http = require "tidewheel.http"
return require("logbook.app"):get("/visit", function() return http.html(%q) end)
]]

---A copy of the example, on a free port. `settings` is more keys for its configuration.
local function example(settings)
  local config = files.read("conf/logbook.lua"):gsub(":8084", ":0"):gsub("logbook/app", "visited")
  local contents = {
    ["config.lua"] = config:gsub("return {", "%0 " .. (settings or "")),
    ["visited.lua"] = VISITED:format(VISIT),
  }
  for _, name in ipairs(files.list "conf/logbook") do
    contents["logbook/" .. name] = files.read("conf/logbook/" .. name)
  end
  return contents
end

local function post(server, path, form)
  local url = "http://" .. server[1].address .. path
  return process.curl("-o", "/dev/null", "-w", "%{http_code}", "-d", form, url).stdout
end

local function mail_server(t, port)
  local argv = { "/usr/bin/python3", "-um", "aiosmtpd", "-nl", "127.0.0.1:" .. port }
  return t:own(compat.start(port, argv))
end

describe("the logbook example", function()
  local cluster
  lazy_setup(function() cluster = postgres.start() end)
  lazy_teardown(function() cluster:close() end)

  for name, environment in pairs {
    SQLite = function() return {} end,
    PostgreSQL = function() return { DATABASE_URL = cluster:database() } end,
  } do
    it("passes its own spec on " .. name, function(t)
      local folder = t:folder(example())
      assert.equal(6, examples.bust(folder.path, "logbook/app_spec.lua", environment()))
    end)
  end

  it("takes Chromium from sign-up to a photo", function(t)
    local document = process.chromium("http://" .. t:server(example())[1].address .. "/visit")
    assert.equal("Seals &lt;b&gt;ahoy&lt;/b&gt; 320", document:match "<title>(.-)</title>")
  end)

  it("welcomes each user once, when the mail server is back", function(t)
    local port = ports.free()
    local server = t:server(example(), { env = { SMTP_HOST = "127.0.0.1", SMTP_PORT = port } })
    assert.equal("303", post(server, "/signup", "email=ann@example.org&password=ebb+and+flow"))
    server:expect_log "cannot mail ann@example.org: connection refused"
    local inbox = mail_server(t, port)
    wait.till("Ann's letter", function() return inbox:stdout():find "To: ann@" end)
    assert.equal("303", post(server, "/signup", "email=bob@example.org&password=ebb+and+flow"))
    wait.till("Bob's letter", function() return inbox:stdout():find "To: bob@" end)
    assert.equal(2, select(2, inbox:stdout():gsub("Subject: Welcome aboard", "")))
    server:stop()
  end)

  it("counts guesses across servers in Redis, and refuses them while that is down", function(t)
    local store = t:own(redis.start())
    local contents = example(("shared = %q,"):format(store.url))
    local servers = { t:server(contents), t:server(contents) }
    for i = 1, 12 do
      assert.equal(i <= 10 and "422" or "429", post(servers[i % 2 + 1], "/login", ""))
    end
    store:stop()
    assert.equal("503", post(servers[1], "/login", ""))
    servers[1]:expect_log "a rate limit cannot count requests"
    store:start()
    wait.till("the limit to recover", function() return post(servers[1], "/login", "") == "422" end)
  end)
end)
