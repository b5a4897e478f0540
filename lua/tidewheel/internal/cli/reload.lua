--- `tidewheel reload SOCKET`

---@async
local function reload(rpc) return rpc:call "reload" end

---@type tw.Command
return {
  summary = "Load a server's configuration, code and keys afresh, or change nothing.",

  declare = function(command) command:argument("socket", "The server's control socket.") end,

  run = function(args)
    local generation, workers = require("tidewheel.internal.daemon.client").run(args.socket, reload)
    local noun = workers == 1 and "worker" or "workers"
    print(("reloaded: generation %d, %d %s"):format(generation, workers, noun))
    return 0
  end,
}
