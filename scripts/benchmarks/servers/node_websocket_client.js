// The same as tidewheel_websocket_client.lua, for short texts: URL FILE SECONDS.
const { WebSocket } = require("ws")

const [url, file, seconds] = process.argv.slice(2)
const text = require("fs").readFileSync(file)
const WARM_UP_MS = 500
let count = 0

for (let i = 0; i < 32; i++) {
  const ws = new WebSocket(url, { perMessageDeflate: false })
  ws.on("open", () => ws.send(text, { binary: false }))
  ws.on("message", (data) => {
    if (!data.equals(text)) throw new Error("a wrong echo")
    count++
    ws.send(text, { binary: false })
  })
}

setTimeout(() => {
  const before = process.cpuUsage()
  count = 0
  setTimeout(() => {
    const { user, system } = process.cpuUsage(before)
    console.log(`requests ${count}\ncpu_seconds ${(user + system) / 1e6}`)
    process.exit()
  }, seconds * 1000)
}, WARM_UP_MS)
