local loop = require "spec.support.loop"
local passwords = require "tidewheel.passwords"
local process = require "spec.support.process"
local tw = require "tidewheel"

local it = loop.wrap(it)

local function hash(password, salt)
  return process.output({ "openssl", "passwd", "-6", "-salt", salt or "salt", password }):match "%S+"
end

describe("a password file", function()
  local one, two, slow = hash "one", hash "two", hash("one", "rounds=200000$salt")

  it(
    "may have a BOM, CR or CRLF, comments, blank lines, locked accounts and further fields",
    function(t)
      local text = "\xEF\xBB\xBFeditor:%s\r\n\r\n# note\r clerk: %s:19000:0 \r\nold:!%s\r\nnone:*"
      local check = passwords.file(t:file(text:format(one, two, one)))
      assert.is_true(check("editor", "one") and check("clerk", "two"))
      assert.is_false(
        check("editor", "two") or check("editor", "one\0more") or check("Editor", "one")
      )
      assert.is_false(check("old", "one") or check("none", "") or check("editor", ("x"):rep(2000)))
      assert.is_false(passwords.file(t:file "")("editor", "one"))
    end
  )

  it("is refused, by line, without showing what the line holds", function(t)
    for _, line in ipairs { "clerk:hunter2", "clerk hunter2", "clerk:", "clerk:$apr1$hunter2$x" } do
      local message = loop.raised(passwords.file, t:file("editor:" .. one .. "\n" .. line))
      assert.matches("file:2: expected name:hash", message)
      assert.not_matches("hunter2", message)
    end
    assert.matches(
      "listed twice",
      loop.raised(passwords.file, t:file(("a:" .. one .. "\n"):rep(2)))
    )
    assert.matches("cannot read", loop.raised(passwords.file, t:folder().path))
  end)

  it("does not take a hash that cannot be computed for a wrong password", function()
    assert.matches("cannot hash", loop.raised(passwords.matches, "one", "$2b$99$short"))
    assert.is_false(passwords.matches("one", "!" .. one))
  end)

  for _, method in ipairs { "-m", "-B", "-s", "-2", "-5" } do
    it("may be written by htpasswd " .. method, function(t)
      local path, words = t:file "", { "", "a", "p:ä ß", ("0123456789"):rep(5), ("x"):rep(16) }
      for i, word in ipairs(words) do
        process.output { "htpasswd", "-b", method, path, "user" .. i, word }
      end
      local check = passwords.file(path)
      for i, word in ipairs(words) do
        assert.is_true(check("user" .. i, word))
        assert.is_false(check("user" .. i, word .. "x") or check("stranger", word))
      end
    end)
  end

  it("remembers a right password only until the file changes it", function(t)
    local folder = t:folder()
    local path = folder.path .. "/users"
    process.output { "htpasswd", "-cbB", path, "editor", "one" }
    local check = passwords.file(path)
    assert.is_true(check("editor", "one"))
    local again = tw.fiber(check, "editor", "one")
    tw.yield()
    assert.is_true(again:is_done() and again:await())
    process.output { "htpasswd", "-b", path, "editor", "two" }
    assert.is_false(check("editor", "one"))
    assert.is_true(check("editor", "two"))
  end)

  it("hashes for an unknown name too, while the loop goes on", function(t)
    local check = passwords.file(t:file("editor:" .. slow))
    for user, expected in pairs { editor = true, stranger = false } do
      local checker, turns = tw.fiber(check, user, "one"), 0
      while not checker:is_done() do
        turns = turns + 1
        tw.yield()
      end
      assert.equal(expected, checker:await())
      assert.is_true(turns > 20, turns)
    end
  end)
end)

describe("passwords.hash", function()
  it("makes a salted hash that htpasswd can check too", function(t)
    local made = passwords.hash "ebb and flow"
    assert.not_equal(made, passwords.hash "ebb and flow")
    assert.is_true(passwords.matches("ebb and flow", made))
    assert.is_false(passwords.matches("ebb and flo", made) or passwords.matches("", nil))
    process.output { "htpasswd", "-vb", t:file("editor:" .. made .. "\n"), "editor", "ebb and flow" }
  end)

  it("refuses a password that it could not cover whole", function()
    assert.is_true(passwords.matches(("x"):rep(511), passwords.hash(("x"):rep(511))))
    assert.equal("invalid", select(3, passwords.hash(("x"):rep(512))))
    assert.equal("invalid", select(3, passwords.hash "one\0two"))
    assert.matches("must be a string, not nil", loop.raised(passwords.hash, nil))
  end)
end)
