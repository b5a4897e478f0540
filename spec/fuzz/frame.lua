--- Input gives the same value or the same fault however it is cut, and a value that was read can
--- be written and read again.
package.path = "lua/?.lua;lua/?/init.lua;./?.lua"

local protocols = require "spec.frame.protocols"
local read = require("tidewheel.core.frame").read

local names = {}
for name in pairs(protocols) do
  names[#names + 1] = name
end
table.sort(names)

local function same(a, b)
  if type(a) ~= "table" or type(b) ~= "table" then return a == b end
  for key, value in pairs(a) do
    if not same(value, b[key]) then return false end
  end
  return #a == #b
end

return function(choice, text)
  local Message = protocols[names[choice % #names + 1]].frame
  local value, problem, code = Message:decode(text)
  local piecemeal, other_problem = read(false, Message)
  assert(same(value, piecemeal))
  if value == nil then
    return assert(code == "incomplete" or problem:match ":.*" == other_problem:match ":.*")
  end
  assert(same(value, (Message:decode(Message:encode(value)))))
end
