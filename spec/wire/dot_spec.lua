local bytes = require "spec.support.bytes"
local dot = require "tidewheel.core.dot"

local function encode(chunks)
  local encoder, out = dot.encoder(), {}
  for index, chunk in ipairs(chunks) do
    out[index] = encoder:feed(chunk)
  end
  return table.concat(out) .. encoder:finish()
end

---The text, and what follows the terminator if one came.
local function decode(chunks)
  local decoder, out = dot.decoder(), {}
  for index, chunk in ipairs(chunks) do
    local text, used = decoder:feed(chunk)
    out[index] = text
    if used then
      return table.concat(out), chunk:sub(used + 1) .. table.concat(chunks, "", index + 1)
    end
  end
  return table.concat(out)
end

local function each_cut(text, check)
  for first = 0, #text do
    for second = first, #text do
      check { text:sub(1, first), text:sub(first + 1, second), text:sub(second + 1) }
    end
  end
end

describe("dot-stuffing", function()
  it("doubles leading dots and ends every line in CRLF, wherever the chunks are cut", function()
    for text, block in pairs {
      [""] = ".\r\n",
      [".\n..\n.profile"] = "..\r\n...\r\n..profile\r\n.\r\n",
      ["a.\r\n\r\n.\r\n"] = "a.\r\n\r\n..\r\n.\r\n",
      ["a\rb\r\r\n\n\xE9\r"] = "a\rb\r\r\n\r\n\xE9\r\n.\r\n",
    } do
      each_cut(text, function(chunks) assert.equal(block, encode(chunks)) end)
    end
  end)

  it("counts size and lines without the added dots", function()
    assert.same({ "..a\r\nb\r\n", 7, 2 }, { dot.stuff ".a\nb" })
    assert.same({ "", 0, 0 }, { dot.stuff "" })
  end)

  it("ends a block only at CRLF, dot, CRLF, wherever the chunks are cut", function()
    for block, expected in pairs {
      [".\r\nQUIT"] = { "", "QUIT" },
      ["..\r\n.a\r\n.\r\n.\r\n"] = { ".\r\na\r\n", ".\r\n" },
      ["a\n.\r\nb\n..\n\r\n.\r\n"] = { "a\n.\r\nb\n.\n\r\n", "" },
      ["a\r\n.\nb\r\n.\rc\r\n.\r\r\n"] = { "a\r\n\nb\r\n\rc\r\n\r\r\n" },
    } do
      each_cut(block, function(chunks) assert.same(expected, { decode(chunks) }) end)
    end
  end)

  it("gives back any text, with CRLF line ends", function()
    local random = bytes.random(7)
    for _ = 1, 2000 do
      local chunks = {}
      for index = 1, random(0, 12) do
        chunks[index] = ({ ".", ".", "\n", "\r\n", "\r", "x" })[random(1, 6)]
      end
      local expected = table.concat(chunks):gsub("[^\n]$", "%0\n"):gsub("\r?\n", "\r\n")
      local block = encode(chunks)
      local cut = random(0, #block)
      assert.same({ expected, "" }, { decode { block:sub(1, cut), block:sub(cut + 1) } })
    end
  end)
end)
