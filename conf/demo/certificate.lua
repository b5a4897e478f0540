-- A self-signed certificate for localhost, made on first use and again before it expires.
local tls = { cert = "demo-cert.pem", key = "demo-key.pem" }

local CHECK =
  "test -r demo-key.pem && openssl x509 -in demo-cert.pem -checkend 86400 >/dev/null 2>&1"
local MAKE = [[
umask 077 && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 90 \
  -subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1 \
  -keyout demo-key.pem -out demo-cert.pem 2>/dev/null]]

if not os.execute(CHECK) and not os.execute(MAKE) then
  error("cannot make the demo's certificate: it needs openssl, and to write beside demo.lua", 0)
end

return tls
