--- The commands about the connection itself (RFC 3977 sections 5 and 7, RFC 4642, RFC 8054).
local access = require "tidewheel.nntp.access"
local reply = require "tidewheel.nntp.reply"
local summary = require("tidewheel.nntp.commands").summary
local tw = require "tidewheel"

local ALWAYS = {
  "VERSION 2",
  "IMPLEMENTATION Tidewheel " .. tw.version,
  "READER",
  "NEWNEWS",
  "HDR",
  "OVER MSGID",
  "XPAT",
  "LIST ACTIVE ACTIVE.TIMES COUNTS HEADERS NEWSGROUPS OVERVIEW.FMT",
}

---@type table<string, tw.nntp.Command>
local commands = {}

---Readers that are told 201 do not try to post, so a login that would allow it counts.
---@param conn tw.Nntp
---@return string
local function greeting(conn)
  if access.may_post(conn) or (conn["tw.options"].posting and access.could_log_in(conn)) then
    return "200 " .. conn["tw.server_name"] .. " ready, posting allowed"
  end
  return "201 " .. conn["tw.server_name"] .. " ready, no posting"
end

---@param conn tw.Nntp
local function is_too_late_for_tls(conn)
  return conn:is_secure() or conn["tw.user"] or conn["tw.compressed"]
end

---@param conn tw.Nntp
local function offers_compression(conn)
  return conn["tw.options"].compress and conn:can_start_deflate()
end

commands["CAPABILITIES [keyword]"] = function(conn, keyword)
  if keyword and not keyword:find "^%a[%w.-][%w.-]+$" then return "501 That is not a keyword" end
  local lines = { table.unpack(ALWAYS) }
  local function offer(capability, works) lines[#lines + 1] = works and capability or nil end

  local is_peer = conn["tw.find_peer"] and conn["tw.find_peer"](conn)
  local takes_passwords = conn["tw.check_password"]
    and (conn:is_secure() or conn["tw.options"].cleartext_login)
  offer("POST", access.may_post(conn))
  offer("IHAVE", is_peer)
  offer("STREAMING", is_peer)
  offer("STARTTLS", conn["tw.options"].starttls and not is_too_late_for_tls(conn))
  offer(takes_passwords and "AUTHINFO USER SASL" or "AUTHINFO", access.could_log_in(conn))
  offer("SASL PLAIN", takes_passwords) -- after a login too (RFC 4643 section 2.2)
  offer("COMPRESS DEFLATE", offers_compression(conn) and not conn["tw.compressed"])
  return "101 Capabilities follow", table.concat(lines, "\r\n") .. "\r\n"
end

commands["MODE READER"] = function(conn)
  return conn["tw.compressed"] and "502 Not after COMPRESS" or greeting(conn)
end

commands["HELP"] = function() return "100 Commands follow", summary() end

commands["DATE"] = function() return "111 " .. os.date "!%Y%m%d%H%M%S" end

commands["QUIT"] = function(conn)
  reply.send(conn, "205 Goodbye")
  conn:close()
end

commands["STARTTLS"] = function(conn)
  if is_too_late_for_tls(conn) then return "502 Not after TLS, a login or COMPRESS" end
  local options = conn["tw.options"].starttls
  if not (options and conn:can_start_tls(options)) then return "580 TLS is not available" end
  reply.send(conn, "382 Begin TLS")
  -- Nothing that was said in the clear can be trusted.
  conn["tw.group"], conn["tw.current"], conn["tw.claimed_user"] = nil, nil, nil
  conn:start_tls(options)
end

commands["COMPRESS algorithm"] = function(conn, algorithm)
  if #algorithm > 20 or algorithm:find "[^%w_-]" then return "501 That is not an algorithm" end
  if conn["tw.compressed"] then return "502 Already compressing" end
  if algorithm:upper() ~= "DEFLATE" or not offers_compression(conn) then
    return "503 That algorithm is not available"
  end
  reply.send(conn, "206 Compressing")
  conn["tw.compressed"] = conn:start_deflate()
end

return { commands = commands, greeting = greeting }
