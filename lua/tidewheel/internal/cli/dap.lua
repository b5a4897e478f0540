--- `tidewheel dap [SOCKET]`

---@type tw.Command
return {
  summary = "Let an editor debug a server, by the Debug Adapter Protocol.",

  declare = function(command)
    command:argument("socket", "The control socket to attach to. A launch needs none."):args "?"
  end,

  run = function(args)
    require "tidewheel.internal.fiber.run"(require "tidewheel.internal.dap", args.socket)
    return 0
  end,
}
