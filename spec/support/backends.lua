--- Other people's HTTP servers, each serving a folder on a loopback port until the spec ends.
local ports = require "spec.support.ports"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

local backends = {}

local NGINX = [[
daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  server { listen 127.0.0.1:%d; root %s; }
}]]

---It reads a path in every loose way that some framework does.
local NODE = [[
const [port, root] = process.argv.slice(1);
const decode = (text) => { try { return decodeURIComponent(text); } catch { return text; } };
require("http").createServer((req, res) => {
  try {
    const path = new URL(req.url, "http://a").pathname.replace(/;[^/]*/g, "");
    const name = decode(decode(path)).replaceAll("\\", "/");
    res.end(require("fs").readFileSync(root + require("path").normalize(name)));
  } catch { res.statusCode = 404; res.end(); }
}).listen(port, "127.0.0.1");]]

local COMMANDS = {
  nginx = function(t, port, root)
    local home = t:folder { ["nginx.conf"] = NGINX:format(port, root) }
    return { "/usr/sbin/nginx", "-p", home.path, "-c", "nginx.conf", "-e", "stderr" }
  end,
  node = function(_, port, root) return { "node", "-e", NODE, tostring(port), root } end,
  python = function(_, port, root)
    return { "python3", "-m", "http.server", "-b", "127.0.0.1", "-d", root, tostring(port) }
  end,
}

---Starts "nginx", "node" or "python", and returns its URL and its process.
function backends.start(t, kind, root)
  local port = ports.free()
  local running = t:own(process.start(COMMANDS[kind](t, port, root)))
  local url = "http://127.0.0.1:" .. port
  wait.till(kind, function() return process.curl(url).status == 0 end)
  return url, running
end

return backends
