--- A PostgreSQL for each client that is measured, on the load's core, with a few tables in it.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local process = require "benchmarks.process"

local FILL = [[
psql -h 127.0.0.1 -p "$0" -U bench postgres -c "DROP TABLE IF EXISTS tides, notices;
  CREATE UNLOGGED TABLE tides (id int PRIMARY KEY, port text, height float8, rising boolean);
  INSERT INTO tides SELECT n, 'Quay ' || n, n / 8.0, n % 2 = 0 FROM generate_series(1, 10000) n;
  CREATE UNLOGGED TABLE notices (id int PRIMARY KEY, text text);
  INSERT INTO notices SELECT n, chr(97 + n * 5 % 12) || ': the buoy off <Quay ' || n
    || '> is adrift & unlit, so keep well clear of it' FROM generate_series(1, 12) n;
  ANALYZE" && echo filled && exec sleep infinity]]

local database = {}

---@param name string
---@param client_of fun(port: integer): bench.Contender # gets the database's port
---@return bench.Contender
function database.beside(name, client_of)
  local function start()
    local port, folder = contenders.free_port(), ("%s/tides-%s"):format(files.SCRATCH, name)
    local script = files.SERVERS .. "/with_postgres.sh"
    local command = { script, folder, tostring(port), "sh", "-c", FILL, tostring(port) }
    local running = process.spawn(process.LOAD_CORE, command)
    process.wait_until(function() return running.output:find "filled" or running.status end, 60)
    if running.status then running:fail "did not start" end
    running.port = port
    return running
  end
  return contenders.beside(name, { name = "database", start = start }, client_of)
end

return database
