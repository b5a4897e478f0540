--- A made-up mailing list, the same at every run: threads of messages of about 3 KB.
local corpus = { GROUP = "lists.bench", ADDRESS = "bench@lists.example.org", COUNT = 10000 }

local START = 1577836800 -- the first of January 2020
local THREAD_LENGTH = 5

---A well-mixed number in 0..2^31 that depends only on the two arguments (SplitMix64's finish).
local function mix(number, salt)
  local bits = (number * 1000 + salt) * 0x9E3779B97F4A7C15
  bits = (bits ~ bits >> 30) * 0xBF58476D1CE4E5B9
  bits = (bits ~ bits >> 27) * 0x94D049BB133111EB
  return bits >> 33
end

local WORDS, LINES = {}, {}
for word in
  ([[the a of to and in that it is for on with as this patch buffer socket queue timer
  worker reply thread index release build test branch value limit request stream should could
  never always because before after without between returns closes writes reads]]):gmatch "%a+"
do
  WORDS[#WORDS + 1] = word
end

local function words(count, number, salt)
  local chosen = {}
  for index = 1, count do
    chosen[index] = WORDS[mix(number, salt + index) % #WORDS + 1]
  end
  return table.concat(chosen, " ")
end

for index = 1, 4096 do
  LINES[index] = (index % 4 == 0 and "> " or "") .. words(11, index, 100)
end

---Ids come in no order, which is the hard case for an index.
---@param number integer
---@return string
function corpus.message_id(number)
  return ("<%08x.%d@mail.example.org>"):format(mix(number, 1), number)
end

local HEAD = [[
Return-Path: <bench-bounces@lists.example.org>
Received: from mail.example.org (mail.example.org [192.0.2.1])
	by lists.example.org with ESMTPS id $queue
	for <bench@lists.example.org>; $date
From: Member $member <member$member@example.org>
To: bench@lists.example.org
Subject: $subject
Date: $date
Message-ID: $id
$replyMIME-Version: 1.0
Content-Type: text/plain; charset=utf-8
List-Id: <bench.lists.example.org>
]]

---@param number integer # from 1
---@return string # with LF line ends
function corpus.message(number)
  local root, references = number - (number - 1) % THREAD_LENGTH, {}
  for parent = root, number - 1 do
    references[#references + 1] = corpus.message_id(parent)
  end
  local reply = "In-Reply-To: %s\nReferences: %s\n"
  local lines = {
    (HEAD:gsub("%$(%l+)", {
      queue = ("%X"):format(mix(number, 2)),
      date = os.date("!%a, %d %b %Y %H:%M:%S +0000", START + number * 60),
      member = mix(number, 3) % 500,
      subject = (number > root and "Re: " or "") .. words(7, root, 10),
      id = corpus.message_id(number),
      reply = number > root
          and reply:format(references[#references], table.concat(references, "\n "))
        or "",
    })),
  }
  for index = 1, 20 + mix(number, 4) % 39 do
    lines[index + 1] = LINES[mix(number, 200 + index) % #LINES + 1]
  end
  return table.concat(lines, "\n") .. "\n"
end

---Writes messages `first` to `last` as an mbox.
---@param path string
---@param first integer
---@param last integer
function corpus.write(path, first, last)
  local file <close> = assert(io.open(path, "wb"))
  for number = first, last do
    assert(
      file:write("From bench@example.org Thu Jan  1 00:00:00 1970\n", corpus.message(number), "\n")
    )
  end
  assert(file:flush())
end

return corpus
