--- `tidewheel run SCRIPT [ARGS]`

---What a script that has ended meant to have run, but did not.
---@param result any # what it returned
---@return string?
local function left_undone(result)
  if type(result) == "table" and rawget(result, "servers") then
    return "is a configuration: start it with `tidewheel serve`"
  elseif type(result) == "table" and rawget(result, "protocol_name") then
    return "only returns a handler: give that to tw.listen, or name it in a configuration"
  end
  local core, net = require "tidewheel.core", require "tidewheel.internal.net"
  local remedy = ", but no loop is running: put that code inside tw.run(function() ... end)"
  for _, object in ipairs(core.objects()) do
    if getmetatable(object) == net.Listener then return "ended with a listener open" .. remedy end
  end
  if core.stats().fibers > 0 then return "ended with a fiber unfinished" .. remedy end
end

---@type tw.Command
return {
  summary = "Run a Lua script with Tidewheel's modules at hand.",

  declare = function(command)
    command:argument("script", "The Lua file. `require` finds modules beside it.")
    command:argument("args", "Passed to the script as `...` and `arg`."):args "*"
  end,

  run = function(args)
    local script, problem = loadfile(args.script, "t")
    if not script then error(problem, 0) end
    require "tidewheel" -- now, or a tidewheel.lua in the folder would pass for it
    local folder = args.script:match "^(.*)/" or "."
    package.path = ("%s/?.lua;%s/?/init.lua;%s"):format(folder, folder, package.path)
    package.cpath = ("%s/?.so;%s"):format(folder, package.cpath)
    _G.arg = { [0] = args.script, table.unpack(args.args) }

    local errors = require "tidewheel.internal.fiber.errors"
    local ok, result = xpcall(script, errors.trace, table.unpack(args.args))
    if not ok then error(("%s\n%s"):format(result, errors.traceback(result) or ""), 0) end
    problem = left_undone(result)
    if problem then error(args.script .. " " .. problem, 0) end
    return 0
  end,
}
