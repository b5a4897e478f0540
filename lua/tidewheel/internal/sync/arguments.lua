--- Argument checks that the primitives share.
local arguments = {}

---Blames the caller of the function that calls this.
---@param value any
---@param name string # of that function
---@return integer
function arguments.count(value, name)
  local count = math.type(value) and math.tointeger(value)
  if count and count >= 0 then return count end
  local text = "bad argument #1 to '%s' (a whole number, not negative, expected, got %s)"
  error(text:format(name, tostring(value)), 3)
end

---For a wait that was given an argument: elsewhere such waits take a timeout, which would be lost.
---@param name string # of the wait, whose caller is blamed
function arguments.refuse_timeout(name)
  error(("%s takes no argument: for a time limit, call it inside tw.with_timeout"):format(name), 3)
end

return arguments
