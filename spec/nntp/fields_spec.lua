local Nntp = require "tidewheel.nntp"
local loop = require "spec.support.loop"
local support = require "spec.nntp.support"
local tw = require "tidewheel"

local it, id = loop.wrap(it), support.id

local NAMES = [[
  access_log answer backlog check_password claimed_user compressed current find_peer group in_block
  listen_address login_failures options origin report_fault rights server_name store unanswered user
]]

local function scribble(object, value)
  for name in NAMES:gmatch "%S+" do
    object[name] = value
  end
end

describe("a news server", function()
  local function converse(t, class, hook)
    local listener = t:listen(class, {
      store = support.site(t).store,
      posting = true,
      cleartext_login = true,
      rights = { { groups = "demo.two", read = { "editor" } } },
      filter = function(_, conn) hook(conn) end,
      users = function(_, password, conn)
        hook(conn)
        return password == "secret"
      end,
    })
    local client = support.connect(t, listener)
    assert.equal("481", client:log_in("editor", "wrong"))
    client:expect("POST", "480", "GROUP demo.two", "480", "STAT 1", "412", "IHAVE <a@b>", "502")
    assert.equal("281", client:log_in "member")
    client:expect("GROUP demo.one", "211")
    assert.matches("^240", client:post(support.article "p"))
    client:expect("STAT 1", "223 1 " .. id "p", "STAT", "223", "GROUP demo.two", "411")
  end

  it("is not changed by the fields that a hook sets", function(t)
    converse(t, Nntp, function(conn)
      scribble(conn, "editor")
      conn.limits = "none"
    end)
  end)

  it("is not changed by the fields and methods of a subclass", function(t)
    for _, value in ipairs { "editor", error } do
      local Mine = tw.protocol("mine", Nntp)
      scribble(Mine, value)
      converse(t, Mine, function() end)
    end
  end)

  it("refuses a field that would hide a method", function(t)
    converse(t, Nntp, function(conn)
      assert.error_matches(function() conn.write = true end, "is a method")
    end)
  end)
end)
