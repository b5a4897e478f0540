--- Tables on the screen, and the sizes and times in them.
local columns = {}

---@class tw.Column
---@field [1] string # the heading
---@field [2] string # the rows' field
---@field [3]? fun(value: any): string
---@field left? boolean # it is text, rather than a figure

---@param bytes integer
function columns.size(bytes)
  for power, unit in ipairs { "KiB", "MiB", "GiB" } do
    local scaled = bytes / 1024 ^ power
    if bytes >= 1024 and (scaled < 1024 or unit == "GiB") then
      return ("%.1f %s"):format(scaled, unit)
    end
  end
  return bytes .. " B"
end

---@param seconds integer
function columns.seconds(seconds)
  if seconds < 60 then return seconds .. "s" end
  if seconds < 3600 then return ("%dm%02ds"):format(seconds // 60, seconds % 60) end
  if seconds < 86400 then return ("%dh%02dm"):format(seconds // 3600, seconds % 3600 // 60) end
  return ("%dd%02dh"):format(seconds // 86400, seconds % 86400 // 3600)
end

---@param ms integer
function columns.ms(ms)
  if ms < 1000 then return ms .. "ms" end
  return ms < 60000 and ("%.1fs"):format(ms / 1000) or columns.seconds(ms // 1000)
end

---@type tw.Column[]
columns.WORKERS = {
  { "PID", "pid" },
  { "GENERATION", "generation" },
  { "STATE", "state" },
  { "UP", "uptime_seconds", columns.seconds },
  { "CONNECTIONS", "connections" },
  { "FIBERS", "fibers" },
  { "MEMORY", "memory_bytes", columns.size },
  { "LUA", "lua_bytes", columns.size },
  { "SPOOL", "spool_bytes", columns.size },
  { "LAG", "loop_lag_ms", function(ms) return ("%.1f ms"):format(ms) end },
}

local function width_of(text) return utf8.len(text) or #text end

---@param layout tw.Column[]
---@param rows table[]
---@param pace? fun() # is called often
---@return string[] lines # the headings, then one for each row
function columns.lay_out(layout, rows, pace)
  local lines = {}
  for i, column in ipairs(layout) do
    local heading, field, show = column[1], column[2], column[3] or tostring
    local cells, width = { heading }, #heading
    for number, row in ipairs(rows) do
      cells[number + 1] = row[field] ~= nil and show(row[field]) or "-"
      width = math.max(width, width_of(cells[number + 1]))
      if pace then pace() end
    end
    for number, cell in ipairs(cells) do
      local padding = column.left and i == #layout and "" or (" "):rep(width - width_of(cell))
      local before = lines[number] and lines[number] .. "  " or ""
      lines[number] = before .. (column.left and cell .. padding or padding .. cell)
      if pace then pace() end
    end
  end
  return lines
end

return columns
