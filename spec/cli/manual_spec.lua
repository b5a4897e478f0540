local process = require "spec.support.process"

local function printed(...) return process.output { process.TIDEWHEEL, ... } end

---Every command and long option that `--help` shows, at any depth.
local function names_in_help(found, ...)
  local words = { ... }
  words[#words + 1] = "--help"
  local help = printed(table.unpack(words))
  for option in help:match("^(.-)\n\n"):gmatch "%-%-[%w-]+" do
    found[option] = true
  end
  for command in (help:match "\nCommands:(.*)" or ""):gmatch "\n   (%l+)" do
    words[#words] = command
    found[table.concat(words, " ")] = true
    names_in_help(found, table.unpack(words))
  end
  return found
end

local function completions(line)
  local script = [[eval "$("$0" completion bash)"; COMP_WORDS=(tidewheel "$@"); COMP_CWORD=$#
    _tidewheel; echo "${COMPREPLY[*]}"]]
  return process.output { "bash", "-c", script, process.TIDEWHEEL, table.unpack(line) }
end

describe("the command's own reference", function()
  it("has a man page with every command and option", function()
    local page = process.run {
      "man",
      "--warnings",
      "-l",
      "-",
      stdin = printed "manual",
      env = { MANWIDTH = 400, LC_ALL = "C" },
    }
    assert.same({ 0, "" }, { page.status, page.stderr })
    local names = names_in_help {}
    assert.is_true(names["news import"] and names["--max-size"])
    for name in pairs(names) do
      assert.matches(name:find "^%-" and name or "tidewheel " .. name, page.stdout, 1, true)
    end
  end)

  it("completes commands, options and their values in bash", function()
    assert.equal("check\n", completions { "che" })
    assert.equal("--max-size\n", completions { "news", "import", "--m" })
    assert.equal("moderated\n", completions { "news", "create", "--posting", "m" })
  end)
end)
