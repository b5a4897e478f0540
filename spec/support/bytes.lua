--- Large test payloads, and a comparison that does not print them.
local bytes = {}

bytes.KiB, bytes.MiB = 1 << 10, 1 << 20

---More than the kernel holds for a loopback client that does not read.
bytes.STALL = 8 * bytes.MiB

---A seeded `random(low, high)` that leaves math.random alone.
function bytes.random(seed)
  local state = seed
  return function(low, high)
    state = state * 6364136223846793005 + 1442695040888963407
    return low + (state >> 33) % (high - low + 1)
  end
end

-- Its length is a prime, so a lost, repeated or swapped block of any usual size shows.
local PERIOD
do
  local random, words = bytes.random(1), {}
  for i = 1, 33335 do
    words[i] = string.pack("I3", random(0, 0xffffff))
  end
  PERIOD = table.concat(words):sub(1, 100003)
end

---`size` bytes of every value, starting `offset` bytes into one fixed endless stream.
function bytes.noise(size, offset)
  local start = (offset or 0) % #PERIOD
  return PERIOD:rep((start + size) // #PERIOD + 1):sub(start + 1, start + size)
end

---Fails with the first offset at which the two strings differ.
function bytes.assert_equal(expected, actual)
  if expected == actual then return end
  if type(actual) ~= "string" then error("expected a string, got " .. tostring(actual), 2) end
  local same, step = 0, 1 << 20
  while step > 0 do
    local piece = expected:sub(same + 1, same + step)
    if #piece == step and piece == actual:sub(same + 1, same + step) then
      same = same + step
    else
      step = step // 2
    end
  end
  error(("expected %d bytes, got %d; they differ at offset %d"):format(#expected, #actual, same), 2)
end

return bytes
