local sweep = require "spec.faults.sweep"

-- A fault may end the service or lose a job, so the handler asks until it has its answer.
local HANDLER = [[
local tw = require "tidewheel"
local jobs = tw.channel(0)
tw.service("shout", function(service)
  for job in service:each(jobs) do
    job.answer:resolve(job.line:upper())
  end
end)
return function(conn)
  local job = { line = assert(conn:read_line()) }
  repeat
    job = { line = job.line, answer = tw.future() }
    jobs:put(job)
  until tw.within(50, job.answer.await, job.answer)
  conn:write(job.answer:await(), "\r\n")
end
]]

describe("a service:", function()
  sweep.specs(it, "a job from a channel", {
    server = [[{ listen = "127.0.0.1:0", protocol = "handler.lua" }]],
    files = { ["handler.lua"] = HANDLER },
    exchange = function(client) sweep.expect("EBB", assert(client:ask "ebb")) end,
    calls = {},
  })
end)
