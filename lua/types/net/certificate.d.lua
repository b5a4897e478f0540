---@meta tidewheel.core.certificate

---@class tw.Certificate
---@field seconds_left fun(pem: string): integer? # of the first in the text; below 0 once past
local certificate = {}

return certificate
