--- Reading what a server says of itself.
local files = require "spec.support.files"
local json = require "tidewheel.json"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

local support = {}

local PARSE = [[
import json, sys
from prometheus_client.parser import text_string_to_metric_families
samples = {}
for family in text_string_to_metric_families(sys.stdin.buffer.read().decode()):
    assert family.type != "unknown", family.name
    for s in family.samples:
        key = " ".join([s.name] + [k + "=" + v for k, v in sorted(s.labels.items())])
        assert key not in samples, key
        samples[key] = s.value if abs(s.value) < float("inf") else str(s.value)
print(json.dumps(samples))
]]

---What Prometheus's own Python parser reads in a page, by "name label=value...".
function support.parse(page)
  return (json.decode(process.output { "/usr/bin/python3", "-c", PARSE, stdin = page }))
end

function support.scrape(listener)
  return support.parse(process.curl("--fail", "http://" .. listener.address .. "/metrics").stdout)
end

---Waits until a file in the server's folder has `count` lines, and gives them all.
function support.lines(server, name, count)
  return wait.till(count .. " lines in " .. name, function()
    local lines = {}
    for line in files.read(server.folder.path .. "/" .. name):gmatch "([^\n]*)\n" do
      lines[#lines + 1] = line
    end
    return #lines >= count and lines
  end)
end

---Fails unless the text is UTF-8 with no control character but LF.
function support.assert_printable(text)
  for _, point in utf8.codes(text) do
    assert(point == 10 or (point >= 32 and point < 127) or point >= 160, "a control character")
  end
end

---A FIFO that stays open and is never read.
function support.stalled_pipe(t)
  local path = t:folder().path .. "/pipe"
  process.output { "mkfifo", path }
  t:own(io.open(path, "r+"))
  return path
end

return support
