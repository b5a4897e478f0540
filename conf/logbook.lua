-- A web application with accounts: tidewheel serve conf/logbook.lua
-- Then open http://127.0.0.1:8084/. docs/application.md has its settings.
return {
  workers = 2,
  servers = { { listen = "127.0.0.1:8084", protocol = "http", app = "logbook/app.lua" } },
}
