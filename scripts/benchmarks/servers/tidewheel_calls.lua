--- Times calls to tidewheel.shared, as nginx_shared.conf does for a shared dictionary.
local shared = require "tidewheel.shared"
local tw = require "tidewheel"

local function repeat_call(call, key, count)
  for _ = 1, count do
    assert(call(key))
  end
end

return function(req)
  local name, count, fibers = req.query.call, tonumber(req.query.count), tonumber(req.query.fibers)
  assert(shared.set("get", ("x"):rep(32)))
  local began = tw.now()
  tw.nursery(function(n)
    for _ = 1, fibers do
      n:spawn(repeat_call, shared[name], name, count // fibers)
    end
  end)
  return 200, {}, tostring(tw.now() - began)
end
