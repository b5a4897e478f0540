--- Guessing which name a misspelt one was meant to be.
local spelling = {}

---Edits from `a` to `b`. Swapping two neighbours is one.
local function distance(a, b)
  local older, old = {}, {}
  for j = 0, #b do
    old[j] = j
  end
  for i = 1, #a do
    local row = { [0] = i }
    for j = 1, #b do
      local change = a:byte(i) == b:byte(j) and 0 or 1
      row[j] = math.min(old[j] + 1, row[j - 1] + 1, old[j - 1] + change)
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], older[j - 2] + 1)
      end
    end
    older, old = old, row
  end
  return old[#b]
end

local function bare(name) return (name:lower():gsub("[-_ ]", "")) end

---@param word any
---@param names table<string, string> # spellings to compare with, each to the name it stands for
---@return string? name
---@return boolean? certain # too close to be a word of its own
---@return integer? edits
function spelling.nearest(word, names)
  if type(word) ~= "string" then return nil end
  word = bare(word)
  local best, least = nil, math.max(1, #word // 3) + 1
  for candidate, name in pairs(names) do
    candidate = bare(candidate)
    local edits = math.abs(#word - #candidate) <= least and distance(word, candidate) or math.huge
    if edits < least or (edits == least and best and name < best) then
      best, least = name, edits
    end
  end
  return best, least <= (#word < 8 and 1 or 2) and best ~= nil, least
end

---@param name? string
---@return string # to end a message with
function spelling.hint(name) return name and (" (did you mean %s?)"):format(name) or "" end

return spelling
