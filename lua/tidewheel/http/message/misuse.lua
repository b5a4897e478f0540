--- The error for a method that is called with a dot, and so has no object.
---@param object string # as the manual names it
---@param method string
local function misuse(object, method)
  error(("call it with a colon: %s:%s(), not %s.%s()"):format(object, method, object, method), 3)
end

return misuse
