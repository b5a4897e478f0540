local charsets = require "tidewheel.news.mail.charsets"
local decode = require "tidewheel.news.mail.decode"
local parts_of = require "tidewheel.news.mail.parts"

local function check(cases, read)
  for _, case in ipairs(cases) do
    assert.equal(case[#case], read(table.unpack(case, 1, #case - 1)))
  end
end

---The texts that are shown of a message, with "|" between them.
local function shown(content_type, body)
  local texts = {}
  for _, part in ipairs(parts_of("Content-Type: " .. content_type .. "\n\n" .. body).parts) do
    texts[#texts + 1] = part.text
  end
  return table.concat(texts, "|")
end

describe("a field", function()
  it("is read as its mailer meant it", function()
    check({
      { "=?iso-8859-1?q?=93caf=E9=94?=", "“café”" },
      { "=?ks_c_5601-1987?B?jGM=?=", "똠" },
      { "=?gb2312?q?=E9F?=", "镕" },
      { "=?ISO-2022-JP?B?GyRCLSEkIhsoQg==?=", "①あ" },
      { '\27$B$"\27(B a', "あ a" },
      { "=?utf-8?b?w6k?= =?utf-8?b?w6nDqQ===?=", "ééé" },
      { "=?utf-8?q?=E6=BD?= =?UTF-8?b?rg==?=!", "潮!" },
      { "a=?utf-8*fr?q?=C3=A9 ou? non?=b", "aé ou? nonb" },
      { "=?utf-8?q?caf=E9?= x =?unheard-of?q?=C3=A9?=", "café x é" },
      { "=?iso-8859-1?q?caf=C3=A9?=", "café" },
      { "=?utf-8?q?a=0D=0Ab=00=1B[1mc?=", "a bc" },
      { "=?utf-8?q?unfinished", "=?utf-8?q?unfinished" },
      { "caf\xE9", "café" },
    }, function(value) return decode.field(value, 1000) end)
    assert.equal("прилив", decode.field("\xD0\xD2\xC9\xCC\xC9\xD7", 1000, "koi8-r"))
    assert.equal("潮…", decode.field("潮潮", 5))
  end)

  it("gives a sender's name, or else the address", function()
    check({
      { '"Keeper, \\"K\\"" <k@example.org>', 'Keeper, "K"' },
      { "k@example.org (The Keeper)", "The Keeper" },
      { '" " <k@example.org>', "k@example.org" },
      { "=?utf-8?q?_?= <k@example.org>", "k@example.org" },
      { "<k@example.org>", "k@example.org" },
      { "k@example.org ( )", "k@example.org" },
      { "=?utf-8?q?a_=3Cb=3E?= <k@example.org>", "a <b>" },
      { "\27$B<!\27(B <k@example.org>", "次" },
    }, function(from) return decode.sender(from, 1000) end)
  end)
end)

describe("a body", function()
  it("loses no letter to a charset that is named loosely, or not at all", function()
    check({
      { "us-ascii", "café", "café" },
      { '""', "caf\xE9!", "café!" },
      { "utf-8", "café caf\xE9!", "café café!" },
      { "utf-8", "\u{FEFF}a", "a" },
      { "ISO-8859-1", "\x93caf\xE9\x94", "“café”" },
      { "ks_c_5601-1987", "\x8C\x63", "똠" },
      { "x-sjis", "\x87\x40", "①" },
      { "euc-jp", "\xAD\xA1", "①" },
      { "iso-2022-jp", '\27$B$"-!$$\27(I1\27(B!', "あ①いｱ!" },
      { "iso-8859-8-i", "\xE0", "א" },
      { "windows-1255", "\xE0", "א" },
      { "euc-kr", "\xB0\xA1\xFF!", "가\u{FFFD}!" },
      { "utf-16", "\0e\0b", "eb" },
      { "utf-16", "\xFF\xFEe\0b\0", "eb" },
      { "utf-7", "+AOk-", "é" },
      { "unheard-of", "café", "café" },
      { "koi8-r", ("\xD0"):rep(2000), ("п"):rep(2000) },
    }, function(charset, body) return shown("text/plain; charset=" .. charset, body) end)
  end)

  it("has its controls carried out, or left out", function()
    check({
      { "a\n\f\nb\fc", "a\n\nb\nc" },
      { "N\bNé\bé_\bx\n\bz", "Néx\nz" },
      { "\27[1;31mred\27[0m\a\0!", "red!" },
      { "a\rb\r\nc", "a\nb\nc" },
    }, function(body) return shown("text/plain", body) end)
  end)

  it("has its paragraphs joined if it is flowed or enriched", function()
    check({
      { "plain; format=Flowed", "a \nb\n> c \n> d \n From\n-- \ne", "a b\n> c d \nFrom\n-- \ne" },
      { "plain; format=flowed; delsp=yes", "潮 \n汐", "潮汐" },
      { "plain; format=flowed", "x\n@@ -1 +1 @@\n  \n+a", "x\n@@ -1 +1 @@\n \n+a" },
      { "enriched", "<color><param>red</param>a</color>\n<<b\n\nc", "a <b\nc" },
    }, function(subtype, body) return shown("text/" .. subtype, body) end)
  end)

  it("is shown as its words if it is HTML", function()
    check({
      {
        "<title>t</title><STYLE>p{}</STYLE><!-- <p>c --><p>a\n <b>b</b>c</p><p>d<br>e",
        "a bc\n\nd\ne",
      },
      { "&eacute;&#146;&#x6F6E;&lt;&nbsp;&hearts;&other; 1 < 2", "é’潮< ♥&other; 1 < 2" },
      { "a<blockquote>b<br>c</blockquote>d", "a\n> b\n> c\nd" },
      { "<ul><li>a<li>b</ul><pre> x\n  y</pre>", "• a\n• b\n\n x\n  y" },
      { '<a title=">" href="http://a.example/?a&amp;b">a</a>', "a <http://a.example/?a&b>" },
      { "<meta charset=koi8-r>\xD0", "п" },
      { "a<script>b", "a" },
    }, function(body) return shown("text/html", body) end)
  end)

  it("is the plainest alternative that has any words", function()
    local body = "--b\n\n%s\n--b\nContent-Type: text/html\n\n<i>rich</i>\n--b--\n"
    assert.equal("plain", shown("multipart/alternative; boundary=b", body:format "plain"))
    assert.equal(" |rich", shown("multipart/alternative; boundary=b", body:format " "))
    assert.equal("plain|rich", shown("multipart/mixed; boundary=b", body:format "plain"))
  end)

  it("may be a patch of no particular type", function()
    assert.equal("a", shown("application/octet-stream; name=fix.PATCH", "a"))
    assert.equal("", shown("application/octet-stream; name=fix.bin", "a"))
  end)
end)

it(
  "a source has the charset that it is in",
  function()
    check({
      { "charset=iso-8859-1\n\ncafé", "utf-8" },
      { "charset=utf-8\n\ncaf\xE9", "windows-1252" },
      { 'charset="KOI8-R"\n\n\xD0', "koi8-r" },
      { '\n\n\27$B$"\27(B', "iso-2022-jp" },
    }, charsets.of_source)
  end
)
