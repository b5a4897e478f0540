local examples = require "spec.support.examples"
local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local process = require "spec.support.process"

local FILES = { ["public/404.html"] = "", ["acme/.keep"] = "", users = "" }

local function check(t, config)
  local folder = t:folder(FILES)
  folder:write("config.lua", config)
  return process.output { process.TIDEWHEEL, "check", folder.path .. "/config.lua", "--routes" }
end

describe("the guide to sites", function()
  it("shows the routes that its example has", function(t)
    local page = examples.of "docs/site.md"
    local shown = files.read("docs/site.md"):match "```text\n[^\n]*(.-)```"
    assert.equal(shown, check(t, page:text "front.lua"):match "^[^\n]*(.*\n).* is valid")
    page:check_all_used()
  end)

  it("has only valid keys beside nginx's and Caddy's", function(t)
    local servers = {}
    for keys in files.read("docs/from-nginx.md"):gmatch "| `([^`]*)` |\n" do
      local serves = (" root routes proxy hosts redirect "):find(" " .. keys:match "%S+" .. " ")
      local server = '{ listen = "127.0.0.1:0", protocol = "http", %s, %s }'
      servers[#servers + 1] = server:format(keys, serves and "" or 'root = "public"')
    end
    local printed = check(t, "return { servers = {" .. table.concat(servers, ",") .. "} }")
    assert.is_true(#servers > 20)
    assert.equal(#servers, select(2, printed:gsub("%(http%)", "")))
  end)
end)
