local dap = require "spec.dap.support"
local repl = require "spec.repl.support"
local sweep = require "spec.faults.sweep"

local OWNER = { own = function(_, editor) return editor end }

describe("with an editor attached,", function()
  sweep.specs(it, "a handler that passes a log point", {
    server = [[{ listen = "127.0.0.1:0", protocol = "shop.lua" }]],
    files = { ["shop.lua"] = repl.SHOP },
    beside = function(server)
      local editor = dap.start(OWNER, server.folder.path .. "/control")
      editor:break_at(server.folder.path .. "/shop.lua", { line = 5, logMessage = "saw {amount}" })
      return editor
    end,
    exchange = function(client) sweep.expect("42", assert(client:ask "21")) end,
    calls = {},
  })
end)
