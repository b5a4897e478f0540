-- The demo: `scripts/serve`, or `tidewheel serve conf/demo.lua`. Everything is on loopback.
local news = require "demo.news"
local tls = require "demo.certificate"

io.stderr:write [[
Try, in another terminal or a browser:
  http://127.0.0.1:8080/                              the front page, which leads to the rest
  curl http://127.0.0.1:8080/hello
  curl -k 'https://127.0.0.1:8443/users/7?q=tides'
  curl -N http://127.0.0.1:8080/countdown
  openssl s_client -quiet -connect 127.0.0.1:7443     then type HELP
  nc 127.0.0.1 7000                                   the same, in clear
  tin -r -g 127.0.0.1 -p 1119                         or any newsreader; TLS is on port 1563
  build/tidewheel repl conf/demo.sock                 a prompt inside the server; try :help

]]

return {
  control = "demo.sock",
  servers = {
    { listen = "127.0.0.1:7000", protocol = "demo/lines.lua", starttls = tls },
    { listen = "127.0.0.1:7443", protocol = "demo/lines.lua", tls = tls },
    { listen = "127.0.0.1:8080", protocol = "http", app = "demo/app.lua" },
    { listen = "127.0.0.1:8443", protocol = "http", app = "demo/app.lua", tls = tls },
    { listen = "127.0.0.1:1119", protocol = "nntp", store = news, posting = true, starttls = tls },
    { listen = "127.0.0.1:1563", protocol = "nntp", store = news, posting = true, tls = tls },
  },
}
