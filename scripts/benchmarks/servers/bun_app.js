// The application of tidewheel_app.lua. Usage: bun bun_app.js PORT DATABASE_PORT
import { SQL, escapeHTML } from "bun";

const [port, databasePort] = process.argv.slice(2);
const sql = new SQL(`postgresql://bench@127.0.0.1:${databasePort}/postgres`, { max: 8 });
const HTML = { headers: { "content-type": "text/html; charset=utf-8" } };

const BOATS = Array.from({ length: 200 }, (_, i) => i + 1).map((id) => ({
  id,
  text: `Boat <${id}>`,
  length: (id * 37) % 211,
}));

const byKey = (id) => sql`SELECT id, port, height, rising FROM tides WHERE id = ${id}`;

function page(rows) {
  let html = "<!doctype html><title>Notices</title><table>";
  for (const row of rows) html += `<tr><td>${row.id}<td>${escapeHTML(row.text)}`;
  return new Response(html + "</table>", HTML);
}

Bun.serve({
  hostname: "127.0.0.1",
  port: Number(port),
  routes: {
    "/row": async () => Response.json((await byKey(4201))[0]),
    "/twenty": async () => {
      const rows = [];
      for (let n = 1; n <= 20; n++) rows.push((await byKey(n * 400 + 1))[0]);
      return Response.json(rows);
    },
    "/page": async () => {
      const rows = await sql`SELECT id, text FROM notices`;
      return page(rows.sort((a, b) => (a.text < b.text ? -1 : 1)));
    },
    "/compute": () => {
      const long = BOATS.filter((boat) => boat.length > 50);
      return page(long.sort((a, b) => a.length - b.length).slice(0, 30));
    },
  },
});
