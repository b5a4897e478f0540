local certs = require "spec.support.certs"
local it = require("spec.support.loop").wrap(it)
local process = require "spec.support.process"
local support = require "spec.nntp.support"

certs.server()

local PERL = [[
use strict; use Net::NNTP;
my ($port, $ca) = @ARGV;
my $news = Net::NNTP->new("127.0.0.1", Port => $port) or die "connect: $@";
sub ok { $_[0] or die $news->code, " ", $news->message; $_[0] }
ok $news->starttls(SSL_ca_file => $ca, SSL_verifycn_name => "localhost");
ok $news->authinfo("editor", "secret");
print join(" ", sort keys %{ ok $news->list }), "\n";
ok $news->post(map "$_\n", 'From: e@example.org', 'Newsgroups: demo.two', 'Subject: Perl', '', '.');
ok $news->ihave('<p@example.org>', [ map "$_\n", split /\r\n/, $ENV{ARTICLE} ]);
print join(" ", $news->group("demo.two")), "\n";
print ok(scalar $news->next), " @{ ok $news->listgroup }\n";
print ok($news->xover([1, 4]))->{4}[0], " ", ok($news->xhdr("Subject", [2, 3]))->{3}, "\n";
print @{ ok $news->body(4) }, scalar @{ ok $news->newnews(time - 600, "*") }, "\n";
print keys %{ ok $news->xpat("Subject", "P*", [1, 4]) }, "\n";
ok $news->quit;
]]

local PYTHON = [[
import nntplib, os, ssl, sys
with nntplib.NNTP("127.0.0.1", int(sys.argv[1]), readermode=True) as news:
    news.starttls(ssl.create_default_context(cafile=sys.argv[2]))
    news.login("editor", "secret", usenetrc=False)
    print(*(group.group for group in news.list()[1]))
    news.post(b"From: e@example.org\nNewsgroups: demo.two\nSubject: Python\n\n.\n")
    news.ihave("<p@example.org>", os.environb[b"ARTICLE"])
    print(*news.group("demo.two")[1:])
    print(news.next()[2], news.over((4, None))[1][0][1]["subject"], news.body(4)[1].lines)
    print(len(news.newnews("*", news.date()[1].replace(year=2000))[1]))
]]

local function run(t, ...)
  local options =
    { posting = true, starttls = certs.server(), peers = { up = { user = "editor" } } }
  local _, _, listener = support.serve(t, support.with_logins(options))
  local argv = { env = { ARTICLE = support.article "p" }, ... }
  table.move({ listener.port, certs.ca() }, 1, 2, #argv + 1, argv)
  return (process.output(argv):gsub("\r", "")) -- Net::NNTP keeps them when it reads through TLS
end

local has_nntplib = process.run({ "python3", "-c", "import nntplib" }).status == 0

describe("a news server", function()
  it(
    "serves Perl's Net::NNTP",
    function(t)
      assert.equal(
        "demo.one demo.two\n4 1 4 demo.two\n<b@example.org> 1 2 3 4\nPerl c\n.\n5\n4\n",
        run(t, "perl", "-e", PERL)
      )
    end
  )

  if has_nntplib then -- Python 3.13 dropped it
    it(
      "serves Python's nntplib",
      function(t)
        assert.equal(
          "demo.one demo.two\n4 1 4 demo.two\n<b@example.org> Python [b'.']\n5\n",
          run(t, "python3", "-c", PYTHON)
        )
      end
    )
  end
end)
