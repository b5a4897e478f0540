// The same as tidewheel_websocket.lua: node node_websocket.js PORT echo|fan_out
const { WebSocketServer } = require("ws")

const [port, mode] = process.argv.slice(2)
const server = new WebSocketServer({ host: "127.0.0.1", port })

server.on("connection", (ws) => {
  ws.on("error", () => {})
  ws.on("message", (data, binary) => {
    if (mode === "echo") return ws.send(data, { binary })
    for (const client of server.clients) client.send(data, { binary })
  })
})
