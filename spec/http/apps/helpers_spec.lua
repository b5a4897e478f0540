local client_of = require "spec.support.http"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"

local it, raised = loop.wrap(it), loop.raised

describe("cookies", function()
  it("come back through curl's jar as they were set, until removed", function(t)
    local value = 'a; b="é",\r\n%41+'
    local _, listener = client_of.serve(t, function(req)
      local cookie = http.cookie("note", req.path == "/set" and value, { max_age = "1h" })
      return 200, { ["set-cookie"] = cookie }, "[" .. (req.cookies.note or "") .. "]"
    end)
    local url = listener.address
    assert.equal("[][" .. value .. "][]", process.curl("-b", "", url .. "/set", url, url).stdout)
  end)

  it("are read as browsers and other programs write them", function(t)
    local seen
    local client = client_of.serve(t, function(req)
      seen = req.cookies
      return 204
    end)
    client_of.get(client, "/", 'Cookie: a=1;b="x y" ; bare; a=2; c=100%;;', "Cookie: d=e=f")
    assert.same({ a = "1", b = "x y", c = "100%", d = "e=f" }, seen)
  end)

  it("are closed to scripts and other sites unless opened", function()
    assert.equal("a=1; Path=/; SameSite=Lax; HttpOnly", http.cookie("a", 1))
    assert.matches("; Secure$", http.cookie("__Host-a", 1))
    local options =
      { same_site = "none", http_only = false, domain = "example.org", max_age = "2m" }
    assert.equal(
      "a=; Path=/; Domain=example.org; Max-Age=120; SameSite=None; Secure",
      http.cookie("a", "", options)
    )
  end)

  it("refuse what would change their meaning", function()
    assert.matches("not a cookie's name", raised(http.cookie, "a=b", 1))
    assert.matches("semicolon", raised(http.cookie, "a", 1, { path = "/;Domain=x" }))
    assert.matches("over 4096", raised(http.cookie, "a", ("x"):rep(4095)))
    assert.is_string(http.cookie("a", ("x"):rep(4094)))
    assert.matches("cookie.pth is unknown", raised(http.cookie, "a", 1, { pth = "/" }))
    assert.matches("needs a string", raised(http.cookie, "a"))
  end)
end)

describe("a redirect", function()
  it("escapes what a URL cannot hold, and sends nothing for a line break", function(t)
    local client, healthy = client_of.serve_watched(
      t,
      function(req) return http.redirect(req.query.to) end
    )
    local response = client_of.get(client, "/?to=/%C3%A9+x")
    assert.same({ 303, "/%C3%A9%20x" }, { response.status, response.headers.location })
    assert.equal(500, client_of.get(client, "/?to=/%0D%0Ax:1").status)
    t:expect_log "control character"
    healthy:check()
  end)
end)

describe("hosts", function()
  local function named(name)
    return function() return 200, {}, name end
  end

  it("pick by name, then by the longest suffix", function(t)
    local apps = {}
    for name in ("A.test *.a.test *.b.a.test [::1]"):gmatch "%S+" do
      apps[name] = named(name)
    end
    local _, listener = client_of.serve(t, http.hosts(apps))
    for host, expected in pairs {
      ["a.TEST.:8080"] = "A.test",
      ["x.y.a.test"] = "*.a.test",
      ["x.b.a.test"] = "*.b.a.test",
      ["[::1]:80"] = "[::1]",
      ["xa.test"] = "Misdirected Request\n",
    } do
      for _, version in ipairs { "--http1.1", "--http2-prior-knowledge" } do
        assert.equal(
          expected,
          process.curl(version, "-H", "Host: " .. host, listener.address).stdout
        )
      end
    end
    assert.equal("A.test", client_of.get(t:connect(listener), "http://a.test/").body)
  end)

  it("name a mistake in a listener's options", function()
    for expected, options in pairs {
      ["one of these is needed"] = {},
      ["app and root cannot go together"] = { app = print, root = "." },
      ['hosts["a"]: root'] = { hosts = { a = { root = "no/where" } } },
      ["without a port"] = { hosts = { ["a:80"] = { app = print } } },
      ["root.indx is unknown"] = { root = { path = ".", indx = "a" } },
      ["must be to a URL"] = { redirect = "example.org" },
    } do
      assert.matches(expected, raised(http.listen, "127.0.0.1:0", nil, options), 1, true)
    end
  end)
end)

describe("a template", function()
  it("escapes values unless told not to, and shows nothing for nil and false", function()
    local render = http.template '<p a="<%= v %>"><%- v %><%= none %><%= false %><%= 1.5 %>]]\\"'
    assert.equal([=[<p a="&lt;&amp;&quot;&#39;&gt;"><&"'>1.5]]\"]=], render { v = [[<&"'>]] })
  end)

  it("escapes for the place where a value stands", function()
    for _, case in ipairs {
      { '<a href="@">', " Java\tScript:x()", "about:invalid" },
      { "<form id=a ACTION = '@'>", "javascript:x()", "about:invalid" },
      { '<a href="@">', "https://a/?b&c", "https://a/?b&amp;c" },
      { '<a href="/go/@">', "javascript:", "javascript:" },
      { '<a title="a>b" id=@>', "a onclick=x", "a&#32;onclick&#61;x" },
      { '<a id=@ title="t">', "", '""' },
      { "<input @>", "checked onclick=x", "checked onclick&#61;x" },
      { "<a onclick=\"go('@')\">", "');x('", "\\u0027\\u0029\\u003Bx\\u0028\\u0027" },
      { '<script>if (a<b) c = "@"</script>', "é&\\</", "é\\u0026\\u005C\\u003C\\u002F" },
      { "<script>n = @</script>", 1e100, "1e+100" },
      { "<style>a { color: @ }</style>", "red}", "red\\7D " },
      { '<script type="text/template"><p>@</p></script>', "a &", "a &amp;" },
      { "<script></script><!-- <script> --><p id=a>1 < 2 @", "a = &", "a = &amp;" },
    } do
      local rendered = http.template((case[1]:gsub("@", "<%%= v %%>"))) { v = case[2] }
      assert.equal((case[1]:gsub("@", { ["@"] = case[3] })), rendered)
    end
  end)

  it("gives valid text for any bytes", function()
    local rendered = http.template "<%= v %>" { v = "é\0\27\xFF\u{FFFF}\t\xC3" }
    assert.equal("é" .. ("\u{FFFD}"):rep(4) .. "\t\u{FFFD}", rendered)
  end)

  it("runs code, the same from a file with a BOM and CRLF", function()
    local source = "<% for i = 1, n do -- each %>\n<%= i %><% -- note %>,\n<% end; n = 0 %>\n."
    local values = { n = 2 }
    assert.equal("1,\n2,\n.", http.template(source)(values))
    assert.equal("1,\n2,\n.", http.template("\u{FEFF}" .. source:gsub("\n", "\r\n"))(values))
  end)

  it("takes no missing value from the globals, yet can call them", function()
    local names =
      "<%= type %><%= next %><%= table %><%= os and os.name %><% if error then %>!<% end %>"
    assert.equal("", http.template(names)())
    assert.equal("a!", http.template(names) { type = "a", error = true })
    local calls =
      http.template "<% for _, n in ipairs(list) do %><%= math.floor(n) %><% end %><%= _G._VERSION %>"
    assert.equal("12Lua 5.4", calls { list = { 1.5, 2.5 } })
    assert.matches("a function cannot", loop.raised(http.template "<%= type(1) %><%= type %>"))
  end)

  it("takes no string, comment or member for a call of a global", function()
    for _, code in ipairs {
      [[local _ = kind == "error"]],
      [[local _ = 'it\'s an error (or "error")']],
      "local _ = [=[ it's an error (really) ]=]",
      "-- error (why)",
      "--[[\n error (why) ]]",
      "local _ = log and log.error(1) or log and log: error(1)",
    } do
      assert.equal("", http.template("<% " .. code .. " %><% if error then %>!<% end %>")(), code)
    end
    assert.equal("a1", http.template [[<%= "a"..tostring(1) -- it's %>]]())
  end)

  it("calls a global that is defined after it", function()
    local late = http.template "<% if (true) then %><%= late_helper() %><% end %>"
    rawset(_G, "late_helper", function() return "here" end)
    finally(function() rawset(_G, "late_helper", nil) end)
    assert.equal("here", late())
  end)

  it("names the line of a mistake", function()
    assert.matches("^page:3:", raised(http.template("a\n<% do end %>\n<%= x.y %>", "page")))
    assert.matches("^page:2:", raised(http.template, "\n<% if %>", "page"))
    assert.matches("^page:2: <%% without", raised(http.template, "\n<%= x", "page"))
  end)
end)
