---@meta tidewheel.core.editor

---src/lua/debug/editor.c describes each function.
---@class tw.Editor
---@field begin fun(prompt: string)
---@field finish fun()
---@field key fun(): "line"|"complete"|"end"|nil, string
---@field type fun(text: string)
---@field redraw fun(prompt: string)
---@field remember fun(line: string)
---@field load fun(path: string)
---@field save fun(path: string)
local editor = {}

return editor
