// The same as tidewheel_websocket.lua: bun bun_websocket.js PORT echo|fan_out [TLS-FOLDER]
const [port, mode, folder] = process.argv.slice(2);

const HANDLERS = {
  // Bun compresses only what it is told to. This is Tidewheel's threshold.
  echo: { message: (ws, data) => void ws.send(data, data.length >= 1024) },
  fan_out: {
    open: (ws) => void ws.subscribe("all"),
    message: (_, data) => void server.publish("all", data),
  },
};

const server = Bun.serve({
  hostname: "127.0.0.1",
  port: Number(port),
  tls: folder && { cert: Bun.file(`${folder}/cert.pem`), key: Bun.file(`${folder}/key.pem`) },
  fetch(request) {
    if (!server.upgrade(request)) return new Response(null, { status: 426 });
  },
  websocket: { ...HANDLERS[mode], perMessageDeflate: true },
});
