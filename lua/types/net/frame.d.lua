---@meta tidewheel.core.frame
local frame = {}

---@class tw.Frame
local Frame = {}

---Reads one frame from `text`. The codes are "bad_frame", "too_long" and "incomplete".
---@param text string
---@param position? integer # 1
---@return any value
---@return integer|string next_position # or the message
---@return string? code
function Frame:decode(text, position) end

---Raises if the value does not fit.
---@param value any
---@return string
function Frame:encode(value) end

---@param description tw.FrameDescription
---@return tw.Frame
function frame.compile(description) end

---@async
---@param conn tw.Connection
---@param description tw.Frame
---@param max? integer # limits.max_frame
---@return any value
---@return string? message
---@return string? code
function frame.read(conn, description, max) end

---@async
---@param conn tw.Connection
---@param description tw.Frame
---@param value any
---@return true? ok
---@return string? message
---@return string? code
function frame.write(conn, description, value) end

---@alias tw.FrameNote { frame: tw.Frame, bytes: string, outgoing: boolean, is_shown: true? }

---Adds a note to `notes` for each frame that the connection reads or writes. nil stops that.
---@param conn tw.Connection
---@param notes? tw.FrameNote[]
function frame.follow(conn, notes) end

return frame
