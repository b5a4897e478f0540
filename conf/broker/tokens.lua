--- Asks a service whether a token is good, as in RFC 7662.
local client = require "tidewheel.http.client"
local log = require "tidewheel.log"

local function ask(url, tls, token)
  local options = { form = { token = token }, tls = tls, timeout = "5s", redirects = 0 }
  local response, problem = client.post(url, options)
  if not response then return nil, problem end
  local answer = response.status == 200 and response:json()
  if type(answer) ~= "table" then return nil, "no answer in a reply of " .. response.status end
  return answer.active == true
end

---Makes a `check_token(token)`, which gives true or false, or nil and what went wrong.
return function(url, tls)
  return function(token)
    local valid, problem = ask(url, tls, token)
    if problem then log.warn("cannot check a token: %s", problem) end
    return valid, problem
  end
end
