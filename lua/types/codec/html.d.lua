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

---@return userdata page # empty, for a template to add to
function html.page() end

---Adds a value, escaped, and then some markup.
---@param page userdata
---@param value any
---@param markup? string
function html.add_text(page, value, markup) end

---Adds a value as it is, and then some markup.
---@param page userdata
---@param value any
---@param markup? string
function html.add_markup(page, value, markup) end

---@param page userdata # which is not to be used again
---@return string
function html.finish(page) end

return html
