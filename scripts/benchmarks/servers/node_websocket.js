// The same as tidewheel_websocket.lua: node node_websocket.js PORT echo|fan_out [TLS-FOLDER]
const { WebSocketServer } = require("ws")

const [port, mode, folder] = process.argv.slice(2)
const pem = (name) => require("fs").readFileSync(`${folder}/${name}.pem`)
const web = folder
  ? require("https").createServer({ cert: pem("cert"), key: pem("key") })
  : require("http").createServer()
const perMessageDeflate = { zlibDeflateOptions: { level: 1 } }
const server = new WebSocketServer({ server: web.listen(port, "127.0.0.1"), perMessageDeflate })

server.on("connection", (ws) => {
  ws.on("error", () => {})
  ws.on("message", (data, binary) => {
    if (mode === "echo") return ws.send(data, { binary })
    for (const client of server.clients) client.send(data, { binary })
  })
})
