--- `tidewheel stop SOCKET`

---@async
local function stop(rpc)
  rpc:call "stop"
  rpc.ended:await()
end

---@type tw.Command
return {
  summary = "Stop a server once its clients are served, and wait for that.",

  declare = function(command) command:argument("socket", "The server's control socket.") end,

  run = function(args)
    require("tidewheel.internal.daemon.client").run(args.socket, stop)
    return 0
  end,
}
