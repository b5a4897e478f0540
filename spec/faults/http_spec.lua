local sweep = require "spec.faults.sweep"
local web = require "spec.faults.web"

describe("HTTP/1.1:", function()
  sweep.specs(it, "a route with JSON", web.case(web.json, "recv", "send"))
  sweep.specs(it, "a body", web.case(web.body, "recv", "send"))
  sweep.specs(it, "a static file", web.case(web.file, "sendfile"))
  sweep.specs(it, "a compressed reply in pieces", web.case(web.pieces, "send"))
end)
