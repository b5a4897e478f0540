-- A whole site: tidewheel serve conf/site.lua. docs/site.md lists the files that it needs.
return {
  access_log = "access.log",
  metrics = "127.0.0.1:9100",
  servers = {
    { listen = "0.0.0.0:80", protocol = "http", redirect = "https", acme = "acme" },
    {
      listen = "0.0.0.0:443",
      protocol = "http",
      tls = { cert = "cert.pem", key = "key.pem" },
      headers = { ["strict-transport-security"] = "max-age=31536000" },
      gzip = true,
      hosts = {
        ["www.example.org"] = { redirect = "https://example.org" },
        ["example.org"] = {
          errors = { [404] = "public/404.html" },
          routes = {
            ["/"] = { root = "public" },
            ["/api/"] = {
              proxy = { "http://127.0.0.1:3001", "http://127.0.0.1:3002" },
              rate = "100/s",
              max_body = "10MiB",
            },
            ["/staff/"] = { users = "users", allow = { "127.0.0.1", "10.0.0.0/8" } },
          },
        },
      },
    },
  },
}
