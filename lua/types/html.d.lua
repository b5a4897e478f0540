---@meta tidewheel.core.html
local html = {}

---Fit for an element's text or a quoted attribute, in HTML or XML. Invalid UTF-8 and controls
---become U+FFFD.
---@param text string
---@return string
function html.escape(text) end

return html
