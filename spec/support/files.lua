--- Temporary folders and whole-file reads and writes.
local lfs = require "lfs"

local files = {}

function files.read(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read "a"
end

function files.write(path, content)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(content))
  return path
end

---The names in a folder, sorted.
function files.list(path)
  local names = {}
  for name in lfs.dir(path) do
    if name ~= "." and name ~= ".." then names[#names + 1] = name end
  end
  table.sort(names)
  return names
end

---The path of every file beneath a folder, sorted.
function files.beneath(folder, found)
  found = found or {}
  for _, name in ipairs(files.list(folder)) do
    local path = folder .. "/" .. name
    if lfs.attributes(path, "mode") == "directory" then
      files.beneath(path, found)
    else
      found[#found + 1] = path
    end
  end
  return found
end

---What a process ("self" or a pid) has open: a list of `{ path, target }`. The epoll instance and
---the ring are left out, since they are made on first use and then kept.
function files.descriptors(pid)
  local open, folder = {}, ("/proc/%s/fd/"):format(pid)
  for _, name in ipairs(files.list(folder)) do
    local target = lfs.symlinkattributes(folder .. name, "target")
    if target and not target:find "%[eventpoll%]" and not target:find "%[io_uring%]" then
      open[#open + 1] = { path = folder .. name, target = target }
    end
  end
  return open
end

local function remove_tree(path)
  if lfs.symlinkattributes(path, "mode") == "directory" then
    for _, name in ipairs(files.list(path)) do
      remove_tree(path .. "/" .. name)
    end
  end
  os.remove(path)
end

local Folder = {}
Folder.__index = Folder

---Writes a file, making the folders on its way, and returns its full path.
function Folder:write(name, content)
  for slash in name:gmatch "()/" do
    lfs.mkdir(self.path .. "/" .. name:sub(1, slash))
  end
  return files.write(self.path .. "/" .. name, content)
end

function Folder:close()
  if not self.removed then remove_tree(self.path) end
  self.removed = true
end
Folder.__close, Folder.__gc = Folder.close, Folder.close

---A new folder holding `contents` (name to text), removed when closed or collected.
function files.folder(contents)
  local reserved = os.tmpname()
  local folder = setmetatable({ path = reserved .. ".d" }, Folder)
  assert(lfs.mkdir(folder.path))
  os.remove(reserved)
  for name, content in pairs(contents or {}) do
    folder:write(name, content)
  end
  return folder
end

return files
