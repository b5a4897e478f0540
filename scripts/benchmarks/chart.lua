--- Draws a table's ratios as SVG: bars from parity, on a logarithmic scale. The colours are middle
--- tones, which show on both light and dark backgrounds.
local chart = {}

local WIDTH, LEFT, RIGHT, TOP, ROW = 900, 450, 730, 24, 18
local LONGEST_TITLE = 72
local TICKS = { 0.1, 0.25, 0.5, 1, 2, 4, 10, 30, 100 } -- a bar stops at the first or the last
local GREY, AHEAD, BEHIND = "#777", "#4c9be8", "#e8833a"

local function escape(text) return (text:gsub("[&<]", { ["&"] = "&amp;", ["<"] = "&lt;" })) end

local function bars_of(rows)
  local bars, title = {}, nil
  for _, row in ipairs(rows) do
    title = row.Case or title
    if row.Ratio then
      bars[#bars + 1] = {
        title = #title > LONGEST_TITLE and title:sub(1, LONGEST_TITLE - 3) .. "..." or title,
        label = row.Ratio .. " " .. row.Peer:gsub(" [%d.-]+ ?%a*$", ""),
        ratio = tonumber(row.Ratio:sub(1, -2)),
      }
      title = ""
    end
  end
  return bars
end

---The ticks that span parity and every bar.
local function ticks_for(bars)
  local least, most, ticks = 0.9, 1.1, {}
  for _, bar in ipairs(bars) do
    least = math.min(least, bar.ratio)
    most = math.max(most, bar.ratio)
  end
  for i, tick in ipairs(TICKS) do
    if (TICKS[i + 1] or math.huge) > least and (TICKS[i - 1] or 0) < most then
      ticks[#ticks + 1] = tick
    end
  end
  return ticks
end

---@param rows bench.Row[]
---@return string? svg # unless no row has a ratio
function chart.draw(rows)
  local bars = bars_of(rows)
  if #bars == 0 then return nil end
  local ticks, bottom, parts = ticks_for(bars), TOP + #bars * ROW, {}
  local function add(format, ...) parts[#parts + 1] = format:format(...) end
  local function text(x, y, anchor, words)
    add('<text x="%d" y="%d" text-anchor="%s">%s</text>', x, y, anchor, escape(words))
  end
  local function box(x, y, width, height, colour)
    add('<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>', x, y, width, height, colour)
  end
  local function x_of(ratio)
    local share = math.log(math.max(ratio / ticks[1], 1), ticks[#ticks] / ticks[1])
    return LEFT + math.floor(math.min(share, 1) * (RIGHT - LEFT))
  end

  local opening = '<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" fill="%s" '
  add(opening .. 'font-family="sans-serif" font-size="12">', WIDTH, bottom + 26, GREY)
  for _, tick in ipairs(ticks) do
    box(x_of(tick), TOP - 4, 1, bottom - TOP + 4, tick == 1 and GREY or GREY .. "4")
    text(x_of(tick), TOP - 10, "middle", tick .. "x")
  end
  for i, bar in ipairs(bars) do
    local y, from, to = TOP + (i - 1) * ROW, x_of(1), x_of(bar.ratio)
    if bar.title ~= "" then text(LEFT - 10, y + 12, "end", bar.title) end
    box(math.min(from, to), y + 2, math.abs(to - from) + 1, 12, bar.ratio < 1 and BEHIND or AHEAD)
    text(RIGHT + 10, y + 12, "start", bar.label)
  end
  text(x_of(1) - 8, bottom + 17, "end", "behind the peer")
  text(x_of(1) + 8, bottom + 17, "start", "ahead")
  return table.concat(parts, "\n") .. "\n</svg>\n"
end

return chart
