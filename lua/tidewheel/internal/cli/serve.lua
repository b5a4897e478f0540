--- `tidewheel serve CONFIG`

---@type tw.Command
return {
  summary = "Serve a configuration in the foreground.",

  declare = function(command)
    command:argument("config", "The configuration file.")
    command:flag("--watch", "Reload whenever a file that was loaded is saved.")
  end,

  run = function(args)
    require("tidewheel.core.system").raise_descriptor_limit()
    require("tidewheel").run(
      require "tidewheel.internal.daemon.master",
      args.config,
      args.watch == true
    )
    return 0
  end,
}
