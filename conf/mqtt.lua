-- An MQTT broker: tidewheel serve conf/mqtt.lua
-- Then: mosquitto_sub -t 'tides/#', and mosquitto_pub -t tides/quay -m high
-- A browser can follow a topic at http://127.0.0.1:8083/#tides/#
local tls = require "demo.certificate" -- self-signed; or { cert = "cert.pem", key = "key.pem" }
local passwords = nil -- or a file of name:hash lines, with hashes from `openssl passwd -6`

local PLAIN = "127.0.0.1:1883"

return {
  workers = 2,
  servers = {
    { listen = PLAIN, protocol = "mqtt/protocol.lua", passwords = passwords },
    { listen = "127.0.0.1:8883", protocol = "mqtt/protocol.lua", passwords = passwords, tls = tls },
    { listen = "127.0.0.1:8083", protocol = "http", app = require "mqtt.web"(PLAIN) },
  },
}
