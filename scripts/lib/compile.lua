--- Usage: tidewheel run compile.lua SOURCE-FOLDER TARGET-FOLDER FILE...
--- Writes the compiled form of each module, under the module's name.
local compiled = require "tidewheel.internal.cli.compiled"

local from, to = ...

for _, file in ipairs { select(3, ...) } do
  local name = file:gsub("/init%.lua$", ""):gsub("%.lua$", ""):gsub("/", ".")
  local draft = to .. "/draft" -- a server may be starting from these files
  assert(assert(assert(io.open(draft, "wb")):write(compiled.make(from .. "/" .. file))):close())
  assert(os.rename(draft, to .. "/" .. name))
end
