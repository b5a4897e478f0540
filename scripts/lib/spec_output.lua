--- The busted output handler of scripts/test. It prints what went wrong as soon as it does, and
--- logs one event a line to the file named by -Xoutput, so that a crash or a hang can be placed.
local pretty = require "pl.pretty"

return function(options)
  local busted = require "busted"
  local handler = require "busted.outputHandlers.base"()

  -- Opened for each line: specs count descriptors, and their children would inherit this one.
  local function log(event, element)
    local file <close> = assert(io.open(options.arguments[1], "a"))
    local name = element and " " .. handler.getFullName(element):gsub("\n", " ") or ""
    file:write(event, name, "\n")
    return nil, true
  end

  local function reporter(kind)
    return function(element, _, message, trace)
      if type(message) ~= "string" then message = pretty.write(message) end
      io.write(kind, ": ", handler.getFullName(element), "\n", message, "\n")
      if trace and trace.traceback and (kind == "error" or options.verbose) then
        io.write(trace.traceback:match "^\n*(.-)\n*$", "\n")
      end
      io.write("\n"):flush()
      return log("failed", element)
    end
  end

  for _, kind in ipairs { "failure", "error" } do
    busted.subscribe({ kind }, reporter(kind))
  end
  busted.subscribe({ "test", "start" }, function(element) return log("started", element) end)
  busted.subscribe({ "test", "end" }, function(element, parent, status)
    if status == "success" then log("passed", element) end
    if status == "pending" then reporter(status)(element, parent, "a spec may not be pending") end
    return nil, true
  end)
  busted.subscribe({ "exit" }, function() return log "finished" end)
  return handler
end
