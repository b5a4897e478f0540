--- Other servers' variables, such as nginx's `$host`. Copied into an option, one stays as it is.
local variables = {}

---Only known names count, since a password or a path may have a dollar sign of its own.
local NGINX = {}
for name in
  ([[args binary_remote_addr connection_upgrade content_length content_type document_root
  document_uri host hostname is_args msec query_string realip_remote_addr remote_addr remote_port
  remote_user request request_id request_method request_uri scheme server_addr server_name
  server_port server_protocol time_iso8601 time_local uri arg_ cookie_ http_ proxy_ ssl_ upstream_
  ]]):gmatch "%S+"
do
  NGINX[name] = true
end

local PATTERNS = {
  "%${[%a_][%w_]*}", -- nginx and the shell
  "/(%$%d)$", -- a rewrite's capture
  "%%{[%w_:-]+}", -- Apache
  "%%%[[%l][%w_.,()-]*%]", -- HAProxy
  "{host}", -- Caddy, and likewise the rest
  "{hostport}",
  "{uri}",
  "{path}",
  "{scheme}",
  "{remote_host}",
  "{upstream_hostport}",
  "{http%.[%w_.-]+}",
  "{env%.[%w_]+}",
  "{%$[%w_]+}",
}

---@param text string
---@return string? variable # the first that is found
function variables.find(text)
  if not text:find "[$%%{]" then return nil end
  for name in text:gmatch "%$([%l_][%w_]*)" do
    if NGINX[name] or NGINX[name:match "^%l+_"] then return "$" .. name end
  end
  for _, pattern in ipairs(PATTERNS) do
    if text:find(pattern) then return text:match(pattern) end
  end
end

---Makes the `check` of a string's rule.
---@param remedy string
---@return fun(text: string): string?, string?
function variables.refuse(remedy)
  return function(text)
    local variable = variables.find(text)
    if not variable then return text end
    return nil, ("has %s, but there are no variables here: %s"):format(variable, remedy)
  end
end

return variables
