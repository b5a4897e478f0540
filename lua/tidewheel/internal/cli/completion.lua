--- `tidewheel completion SHELL`

---@type tw.Command
return {
  summary = "Print a shell's completion script.",

  declare = function(command)
    command:argument("shell", "The shell."):choices { "bash", "zsh", "fish" }
  end,

  run = function(args, parser) io.write(parser["get_" .. args.shell .. "_complete"](parser)) end,
}
