--- `http.errors`: gives plain-text error replies the app's own form.
local amendments = require "tidewheel.http.server.amendments"
local define = require "tidewheel.http.middleware.define"
local media_type_of = require "tidewheel.http.message.media_types"
local reply = require "tidewheel.http.server.reply"
local tw = require "tidewheel"

---@type tw.ErrorShape
local function as_json(_, problem)
  return reply.json({ error = problem.message, field = problem.field }, problem.status)
end

---The files are read now, so that an error page never depends on the disk that may be the trouble.
---@param paths table<string, string> # by "404" or "4xx"
---@return tw.ErrorShape
local function as_pages(paths)
  local pages = {}
  for status, path in pairs(paths) do
    local file <close>, problem = io.open(path, "rb")
    local text = file and file:read "a"
    if not text then error("cannot read the error page " .. (problem or path), 0) end
    pages[status] = { headers = { ["content-type"] = media_type_of(path) }, text = text }
  end
  return function(_, problem)
    local page = pages[tostring(problem.status)] or pages[problem.status // 100 .. "xx"]
    if page then return problem.status, page.headers, page.text end
  end
end

return define("errors", function(form)
  local shape = form == "json" and as_json or tw.is_callable(form) and form or as_pages(form)
  return function(app)
    ---@async
    return function(req)
      req["tw.error_shape"] = shape -- the server uses it for what is raised
      local status, headers, body = app(req)
      if not reply.is_plain(headers, body) then return status, headers, body end
      return amendments.shape(req, nil, status, headers, body)
    end
  end
end)
