--- `tw.select`: a wait on several channels.
local WaitQueue = require "tidewheel.core.wait_queue"
local core = require "tidewheel.core"
local units = require "tidewheel.schema.units"

---@alias tw.SelectCase { [1]: tw.Channel, [2]: "get"|"put", [3]: any }

---@class tw.SelectCases
---@field [integer] tw.SelectCase
---@field timeout? number|string
---@field default? function # called if no case is ready, in place of waiting

local function is_channel(value)
  return type(value) == "table" and getmetatable(value.getters) == WaitQueue
end

---@return string? problem
local function find_mistake(cases)
  if type(cases) ~= "table" or #cases == 0 then return "a list of cases expected" end
  for i = 1, #cases do
    local case = cases[i]
    if type(case) ~= "table" or not is_channel(case[1]) then
      return ("case %d has no channel"):format(i)
    elseif case[2] ~= "get" and case[2] ~= "put" then
      return ('case %d has the operation %s, not "get" or "put"'):format(i, case[2])
    elseif case[2] == "put" and case[3] == nil then
      return ("case %d has no value to put"):format(i)
    end
  end
  for key in pairs(cases) do
    if key ~= "timeout" and key ~= "default" and not (math.type(key) and key <= #cases) then
      return ("%s is not a case, timeout or default"):format(key)
    end
  end
  local timeout = cases.timeout
  if timeout ~= nil and not units.duration(timeout) then
    return "timeout must be a duration in milliseconds, not negative"
  end
  if cases.default ~= nil and not core.is_callable(cases.default) then
    return "default must be a function"
  end
end

---@param case tw.SelectCase
---@return boolean done
---@return any value
local function try(case)
  local done, result
  if case[2] == "get" then
    done, result = case[1]:try_get()
    if done then return true, result end
  else
    done, result = case[1]:try_put(case[3])
    if done then return true, case[3] end
  end
  return result == "closed", nil
end

---Shuffles as it goes, so that each ready case is as likely as the next.
---@param cases tw.SelectCases
---@return tw.Channel? channel
---@return any value
local function try_at_random(cases)
  local left = table.move(cases, 1, #cases, 1, {})
  for count = #left, 1, -1 do
    local pick = math.random(count)
    local done, value = try(left[pick])
    if done then return left[pick][1], value end
    left[pick] = left[count]
  end
end

---@async
---@param cases tw.SelectCases
local function wait(cases)
  local places = {}
  for i, case in ipairs(cases) do
    places[2 * i - 1] = case[2] == "get" and case[1].getters or case[1].putters
    places[2 * i] = case[3] or false
  end
  local alone, which = WaitQueue.wait("select", cases.timeout, table.unpack(places))
  if not which then return nil end
  local case = cases[which]
  if case[2] == "get" then return case[1], case[1]:collect(alone) end
  if alone then return case[1], case[3] end
  return case[1], nil
end

---Performs exactly one of the cases, such as `{ jobs, "get" }` or `{ results, "put", value }`.
---@async
---@param cases tw.SelectCases
---@return tw.Channel? channel # nil on timeout; with `default`, whatever that returns
---@return any value # that was got or put; nil if the channel is shut down
local function select_case(cases)
  local mistake = find_mistake(cases)
  if mistake then error(("bad argument #1 to 'select' (%s)"):format(mistake), 2) end
  if not cases.default then core.check_wait "select" end
  local channel, value = try_at_random(cases)
  if channel then return channel, value end
  if cases.default then return cases.default() end
  return wait(cases)
end

return select_case
