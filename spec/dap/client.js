// Usage: node client.js TIDEWHEEL SOCKET FILE ADDRESS. Debugs one request with the protocol's client.
const { DebugClient } = require("@vscode/debugadapter-testsupport");
const { spawn } = require("child_process");
const { once } = require("events");
const net = require("net");

async function main(tidewheel, socket, path, address) {
  const adapter = spawn(tidewheel, ["dap", socket], { stdio: ["pipe", "pipe", "inherit"] });
  const client = new DebugClient("", "", "tidewheel");
  client.defaultTimeout = 60000;
  client.connect(adapter.stdout, adapter.stdin);

  const initialized = client.waitForEvent("initialized");
  await client.initializeRequest();
  await Promise.all([initialized, client.attachRequest({})]);
  await client.setBreakpointsRequest({ source: { path }, breakpoints: [{ line: 5 }] });
  await client.configurationDoneRequest();

  const [host, port] = address.split(":");
  const shop = net.connect(port, host);
  const reply = once(shop, "data");
  const atBreakpoint = client.assertStoppedLocation("breakpoint", { path, line: 5 });
  const [stop] = await Promise.all([client.waitForEvent("stopped"), atBreakpoint, shop.write("21\n")]);
  const threadId = stop.body.threadId;
  const [stack] = await Promise.all([
    client.assertStoppedLocation("step", { path, line: 6 }),
    client.nextRequest({ threadId }),
  ]);
  const scopes = await client.scopesRequest({ frameId: stack.body.stackFrames[0].id });
  const locals = await client.variablesRequest(scopes.body.scopes[0]);
  await client.disconnectRequest();

  const shown = locals.body.variables.map((v) => `${v.name} = ${v.value}`);
  console.log(`${shown.join(", ")}, reply ${String(await reply).trim()}`);
  shop.destroy();
}

main(...process.argv.slice(2)).catch((problem) => {
  console.error(problem);
  process.exit(1);
});
