--- The articles that the soak posts, each of which follows from its number.
local site = require "spec.soak.site"
local support = require "spec.nntp.support"

local posts = {}

function posts.id(number) return support.id("post-" .. number) end

---On the wire, less the terminator.
function posts.body(number)
  return ("..line of post %d\r\n"):format(number):rep(1 + number * 37 % 200)
end

function posts.text(number)
  return support.article(
    "post-" .. number,
    { Newsgroups = site.GROUP, Date = false },
    posts.body(number)
  )
end

---Reads every post back. `acknowledged` is a list of booleans. Returns how many are true.
function posts.verify(client, acknowledged, fail)
  local promised, present = 0, 0
  for number, was_acknowledged in ipairs(acknowledged) do
    local status = assert(client:ask("BODY " .. posts.id(number)))
    if status:find "^222 " then
      present = present + 1
      if client:read_block() ~= posts.body(number) then fail("post %d is damaged", number) end
    elseif was_acknowledged then
      fail("post %d was acknowledged, and is missing: %s", number, status)
    end
    promised = promised + (was_acknowledged and 1 or 0)
  end
  local listed = tonumber(client:ask("GROUP " .. site.GROUP):match "^211 (%d+)")
  if listed ~= present then fail("the group has %s articles for %d posts", listed, present) end
  return promised
end

return posts
