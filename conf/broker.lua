-- A publish/subscribe broker: tidewheel serve conf/broker.lua
--
-- To offer STARTTLS, add starttls = { cert = "cert.pem", key = "key.pem" } to the server.
return {
  servers = {
    { listen = "127.0.0.1:4222", protocol = "broker/protocol.lua" },
  },
}
