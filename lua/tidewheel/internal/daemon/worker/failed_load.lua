--- Under `serve --watch`, a browser on this machine is shown why the last save did not load. It
--- would otherwise get the old page, with no sign that anything is wrong.
local supervisor = require "tidewheel.internal.system.supervisor"
local tw = require "tidewheel"

local HEADERS = { ["content-type"] = "text/plain; charset=utf-8", refresh = "1" }
local PAGE = "The last change did not load:\n\n%s\n\nThis page goes away once that is mended.\n"

local is_local = tw.networks { "127.0.0.0/8", "::1" }

local function is_developer(req)
  return req.method == "GET"
    and req:header "sec-fetch-dest" == "document"
    and not (req:header "x-forwarded-for" or req:header "forwarded")
    and is_local(req.conn:peer())
end

---@param Http tw.Protocol
---@return tw.Protocol
local function showing_failed_loads(Http)
  local Watched = tw.protocol(Http.protocol_name, Http)
  function Watched:configure(options)
    Http.configure(self, options)
    local app = self["tw.app"]
    ---@async
    self["tw.app"] = function(req)
      local failure = is_developer(req) and supervisor.rpc:call "load_failure"
      if failure then return 500, HEADERS, PAGE:format(failure) end
      return app(req)
    end
  end
  return Watched
end

return showing_failed_loads
