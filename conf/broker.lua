-- A publish/subscribe broker: tidewheel serve conf/broker.lua
-- A browser can follow a topic at http://127.0.0.1:4223/#tide
--
-- To offer STARTTLS, add starttls = { cert = "cert.pem", key = "key.pem" } to the first server.
-- To demand tokens, set check_token to require "broker.tokens"("https://id.example.org/check").
local check_token = nil
local subscribers = {}

return {
  workers = 1, -- the topics are one worker's
  servers = {
    {
      listen = "127.0.0.1:4222",
      protocol = "broker/protocol.lua",
      subscribers = subscribers,
      check_token = check_token,
    },
    {
      listen = "127.0.0.1:4223",
      protocol = "http",
      app = require "broker.web"(subscribers, check_token),
    },
  },
}
