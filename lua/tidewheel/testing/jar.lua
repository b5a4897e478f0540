--- One visitor's cookies, by name alone: a test has one site, and is over before any would expire.

---@class tw.TestJar
---@field private values table<string, string>
local Jar = { __name = "tw.TestJar" }
Jar.__index = Jar

---@return tw.TestJar
function Jar.new() return setmetatable({ values = {} }, Jar) end

---@param lines string[] # a reply's set-cookie lines
function Jar:keep(lines)
  for _, line in ipairs(lines) do
    local name, value = line:match "^([^=;]+)=([^;]*)"
    local max_age = tonumber(line:lower():match ";%s*max%-age=(%-?%d+)")
    if name then self.values[name] = (max_age or 1) > 0 and value or nil end
  end
end

---@return string? # for a request's cookie header
function Jar:header()
  local cookies = {}
  for name, value in pairs(self.values) do
    cookies[#cookies + 1] = name .. "=" .. value
  end
  table.sort(cookies)
  return cookies[1] and table.concat(cookies, "; ")
end

return Jar
