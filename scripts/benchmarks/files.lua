--- Files, and the scratch folder that lasts for one run.
local uv = require "luv"

local files = {
  SCRATCH = assert(os.getenv "BENCH_SCRATCH", "run scripts/bench"),
  SERVERS = uv.cwd() .. "/scripts/benchmarks/servers",
}

function files.try_read(path)
  local file <close>, problem = io.open(path, "rb")
  if not file then return nil, problem end
  return file:read "a"
end

function files.read(path) return (assert(files.try_read(path))) end

function files.write(path, content)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(content))
  return path
end

---Writes a file in the scratch folder and returns its path.
function files.scratch(name, content) return files.write(files.SCRATCH .. "/" .. name, content) end

---The sorted names in a folder.
function files.list(folder)
  local names = {}
  for name in uv.fs_scandir_next, assert(uv.fs_scandir(folder)) do
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

---A scratch file in which no piece can pass for another, for servers to read.
---@return string text
---@return string path
function files.numbered_lines(name, size)
  local lines = {}
  for i = 1, size // 64 do
    lines[i] = ("%063d\n"):format(i)
  end
  local text = table.concat(lines)
  return text, files.scratch(name, text)
end

return files
