-- What docs/architecture.md says of the layers holds for the code, and each check can fail.
local layers = require "spec.support.layers"

local tree = layers.read_tree()

local NET, SERVER = "lua/tidewheel/internal/net/init.lua", "lua/tidewheel/http/server/init.lua"
local NNTP = "lua/tidewheel/nntp/init.lua"

--- For each rule, mistakes that it must find: a file, a line put near its start, and the fault.
local RULES = {
  ["a layer uses only those above it"] = {
    check = layers.upward_uses,
    { "src/stream/stream.c", '#include "tidewheel.h"', "uses tidewheel.h" },
    { NET, 'require "tidewheel.redis"', "uses tidewheel.redis" },
    { NET, 'local _ = package.loaded["tidewheel.shared"]', "uses tidewheel.shared" },
  },
  ["the core names no protocol"] = {
    check = layers.named_protocols,
    { NET, 'local _ = package.loaded["tidewheel.http.client.pool"]', "names http" },
    { "lua/tidewheel/internal/net/protocol.lua", 'local _ = "tw.Router"', "names router" },
    { "src/stream/stream.h", "extern int64_t http_responses[1000];", "names http" },
    { "lua/tidewheel/redis/url.lua", 'require "tidewheel.core.http_client"', "names http" },
    { "src/lua/system/log.c", '#include "lua/http/http.h"', "names http" },
  },
  ["a built-in protocol uses only the public API"] = {
    check = layers.private_uses,
    { NNTP, 'require "tidewheel.internal.net"', "uses tidewheel.internal.net" },
    { NNTP, 'pcall(require, "tidewheel.core.daemon")', "uses tidewheel.core.daemon" },
    { "lua/tidewheel/lmtp/init.lua", 'require "tidewheel.core"', "uses tidewheel.core" },
    { SERVER, 'require "tidewheel.core"', "uses tidewheel.core" },
    {
      "lua/tidewheel/websocket/init.lua",
      'require "tidewheel.log.access"',
      "uses tidewheel.log.access",
    },
    { "src/lua/http/response.c", '#include "lua/net/conn.h"', "uses lua/net/conn.h" },
    { "src/lua/http/http.h", '#include "stream/output.h"', "uses stream/output.h" },
  },
  ["a built-in protocol shares no secret key with the core"] = {
    check = layers.private_keys,
    { NNTP, 'local _ = ({})["tw.outgoing"]', 'uses "tw.outgoing"' },
  },
  ["no module is swapped for the whole process"] = {
    check = layers.swapped_modules,
    {
      SERVER,
      'local answer = require "x"; local function f() f, answer = 1, 2 end',
      "replaces answer",
    },
  },
}

local function with_line(path, line)
  local changed = {}
  for name, text in pairs(tree) do
    changed[name] = text
  end
  changed[path] = "\n" .. line .. "\n" .. assert(tree[path], path)
  return changed
end

for name, rule in pairs(RULES) do
  describe(name, function()
    it("in the source", function() assert.same({}, rule.check(tree)) end)

    for _, mistake in ipairs(rule) do
      local path, line, fault = table.unpack(mistake)
      it(
        "but not with " .. line,
        function() assert.same({ path .. " " .. fault }, rule.check(with_line(path, line))) end
      )
    end
  end)
end
