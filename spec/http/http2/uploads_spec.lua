local http2 = require "spec.support.http2"
local loop = require "spec.support.loop"
local tw = require "tidewheel"

local it = loop.wrap(it)

describe("an HTTP/2 upload that is reset with part of it unread #optional", function()
  for _, method in ipairs { "read", "body" } do
    it(("fails req:%s() as a body that is cut off"):format(method), function(t)
      local was_reset, outcome = tw.future(), tw.future()
      local client = http2.serve(t, function(req)
        tw.shield("1h", function()
          was_reset:await()
          outcome:resolve(loop.raised(req[method], req))
        end)
        return 204
      end)
      local stream = client:open "POST /"
      client:upload(stream, "part")
      client:sync()
      client:send(http2.reset(stream.id))
      client:sync()
      was_reset:resolve()
      assert.equal(400, outcome:await().status)
    end)
  end
end)
