---@meta tidewheel.core.html
local html = {}

---Fit for an element's text or a quoted attribute, in HTML or XML. Invalid UTF-8 and controls
---become U+FFFD.
---@param value any
---@return string
function html.escape(value) end

---The text of a value, unescaped. In both, nil and false have none, and a function raises.
---@param value any
---@return string
function html.markup(value) end

return html
