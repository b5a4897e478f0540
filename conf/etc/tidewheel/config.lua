-- What tidewheel.service runs. After a change: systemctl reload tidewheel
-- The manual is in /usr/share/doc/tidewheel: see site.md for files and proxies, and
-- certificates.md for HTTPS.
return {
  workers = "auto",
  control = "/run/tidewheel/control", -- the unit reloads through this
  access_log = "/var/log/tidewheel/access.log",
  servers = {
    {
      listen = "[::]:80", -- a port below 1024 must be listed in tidewheel.socket too
      protocol = "http",
      -- Replace this with, say, root = "/var/www/html" or proxy = "http://127.0.0.1:3000".
      app = function() return 200, { ["content-type"] = "text/plain" }, "Tidewheel is running.\n" end,
    },
  },
}
