--- `tidewheel check CONFIG`

---@async
local function check(path)
  local config = require "tidewheel.daemon.config"
  for _, server in ipairs(config.prepare(config.read(path))) do
    print(("%s (%s)"):format(server.listen, server.label))
  end
  print(path .. " is valid")
  require("tidewheel.core").stop() -- a handler may have started fibers as it loaded
end

---@type tw.Command
return {
  summary = "Load a configuration, its handlers and its keys, and bind nothing.",

  declare = function(command) command:argument("config", "The configuration file.") end,

  run = function(args)
    require("tidewheel").run(check, args.config)
    return 0
  end,
}
