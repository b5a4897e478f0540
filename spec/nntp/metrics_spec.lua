local it = require("spec.support.loop").wrap(it)
local metrics = require "tidewheel.metrics"
local observe = require "spec.observe.support"
local support = require "spec.nntp.support"

describe("NNTP's metrics", function()
  it("count answers by code, and time commands by a name that no client can choose", function(t)
    local client = support.serve(t)
    client:expect("group demo.two", "211", "GROUP none", "411", "XYZZY", "500", "DATE", "111")
    local samples = observe.parse(metrics.render())
    for series, count in pairs {
      ["responses_total code=211"] = 1,
      ["responses_total code=411"] = 1,
      ["command_seconds_count command=GROUP"] = 2,
      ["command_seconds_count command=unknown"] = 1,
    } do
      assert.equal(count, samples["tidewheel_nntp_" .. series], series)
    end
  end)
end)
