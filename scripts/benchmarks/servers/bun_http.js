// The /hello of tidewheel_http.lua. Usage: bun bun_http.js PORT
// A handler makes each reply, as in the other servers. Bun's static routes would run no JavaScript.
Bun.serve({
  hostname: "127.0.0.1",
  port: Number(process.argv[2]),
  routes: { "/hello": () => new Response("Hello, World!") },
});
