--- `tidewheel serve CONFIG`

---@async
local function start(path)
  local core = require "tidewheel.core"
  local log = require "tidewheel.log"
  assert(require("tidewheel").signal({ "TERM", "INT" }, core.stop))
  require("tidewheel.core.system").raise_descriptor_limit()
  local config = require "tidewheel.daemon.config"
  for _, server in ipairs(config.prepare(config.read(path))) do
    local fd, problem = core.bind(server.listen)
    if not fd then error(path .. ": " .. problem, 0) end
    log.info("listening on %s (%s)", server.serve(fd).address, server.label)
  end
end

---@type tw.Command
return {
  summary = "Serve a configuration in the foreground.",

  declare = function(command) command:argument("config", "The configuration file.") end,

  run = function(args)
    require("tidewheel").run(start, args.config)
    return 0
  end,
}
