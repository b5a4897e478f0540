--- `tidewheel repl [SOCKET] [-e CODE] [--worker WHICH] [--json]`

---@type tw.Command
return {
  summary = "Open a prompt in a live server, or in a loop of its own.",

  declare = function(command)
    command:argument("socket", "The server's control socket."):args "?"
    command:option("-e --eval", "Run this line, and any further ones, then exit."):count "*"
    command:option("-w --worker", "A worker's number or process id, or all. The default is 1.")
    command:flag("--json", "Print each line's value as one line of JSON.")
  end,

  run = function(args)
    return require "tidewheel.internal.fiber.run"(require "tidewheel.internal.repl.client", args)
  end,
}
