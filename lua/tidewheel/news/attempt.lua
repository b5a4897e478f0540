---Turns a raised { code, message } into a returned failure. Any other error is a bug, and goes on.
---@param action string
---@param label string
---@param fn function
---@return any result, string? message, string? code
return function(action, label, fn, ...)
  local ok, result = pcall(fn, ...)
  if ok then return result end
  if type(result) ~= "table" or not result.code then error(result, 0) end
  return nil, ("cannot %s %s: %s"):format(action, label, result.message), result.code
end
