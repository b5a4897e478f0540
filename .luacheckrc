std = "lua54"
max_line_length = 100
max_code_line_length = 110 -- StyLua aims for 100, and overshoots when it joins a short function
self = false -- a method need not use `self`

-- A `<close>` variable is used by going out of scope, which luacheck does not see.
ignore = { "211/_.*" }

files["spec"] = { std = "+busted" }
files["conf/**/*_spec.lua"] = { std = "+busted" }
files["lua/types"] = { unused = false, unused_args = false, max_line_length = false }
