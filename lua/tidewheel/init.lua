--- Tidewheel's public names, gathered from the modules that implement them.
local child = require "tidewheel.child"
local core = require "tidewheel.core"
local drivers = require "tidewheel.driver.current"
local errors = require "tidewheel.errors"
local file = require "tidewheel.file"
local limits = require "tidewheel.limits"
local net = require "tidewheel.net"
local pipes = require "tidewheel.pipes"
local protocol = require "tidewheel.protocol"
local readiness = require "tidewheel.readiness"
local scopes = require "tidewheel.scopes"

return {
  version = require "tidewheel.core.version",

  run = require "tidewheel.run",
  fiber = core.fiber,
  current = core.current,
  yield = core.yield,
  pace = core.pace,
  now = core.now,
  advance = core.advance,
  patch_stdlib = require "tidewheel.stdlib",
  fiber_local = require("tidewheel.sync.local").new,
  dump_fibers = require("tidewheel.dump").fibers,
  await_sleep = core.await_sleep,
  await_read = readiness.await_read,
  await_write = readiness.await_write,

  with_timeout = scopes.with_timeout,
  with_cancel = scopes.with_cancel,
  shield = scopes.shield,
  nursery = require "tidewheel.nursery",
  is_cancellation = errors.is_cancellation,
  on_error = errors.on_error,

  channel = require("tidewheel.sync.channel").new,
  select = require "tidewheel.sync.select",
  semaphore = require("tidewheel.sync.semaphore").new,
  mutex = require("tidewheel.sync.mutex").new,
  future = require("tidewheel.sync.future").new,
  event = require("tidewheel.sync.event").new,
  ticker = require("tidewheel.sync.ticker").new,

  protocol = protocol.new,
  listen = net.listen,
  connect = net.connect,
  watch = require "tidewheel.watch",
  signal = require("tidewheel.signal").listen,
  pipe = pipes.pipe,
  socket_pair = pipes.socket_pair,
  adopt = pipes.adopt,
  child = child.start,
  execute = require "tidewheel.execute",
  udp = require "tidewheel.udp",
  resolve = require("tidewheel.names").resolve,
  read_file = file.read,
  write_file = file.write,
  offload = require "tidewheel.offload",

  attach_loop = drivers.attach,
  detach_loop = drivers.detach,
  loop = drivers.loop,

  configure = limits.configure,
  stats = core.stats,
  backend = core.backend,
}
