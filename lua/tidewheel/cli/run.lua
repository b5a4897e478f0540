--- `tidewheel run SCRIPT [ARGS]`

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
    _G.arg = { [0] = args.script, table.unpack(args.args) }

    local errors = require "tidewheel.errors"
    local ok, result = xpcall(script, errors.trace, table.unpack(args.args))
    if not ok then error(("%s\n%s"):format(result, errors.traceback() or ""), 0) end
    if type(result) == "table" and rawget(result, "servers") then
      error(args.script .. " is a configuration: start it with `tidewheel serve`", 0)
    end
    return 0
  end,
}
