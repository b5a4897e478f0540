--- Tidewheel's public names, gathered from the modules that implement them.
local child = require "tidewheel.internal.system.child"
local core = require "tidewheel.core"
local drivers = require "tidewheel.driver.current"
local errors = require "tidewheel.internal.fiber.errors"
local file = require "tidewheel.internal.system.file"
local hooks = require "tidewheel.internal.net.hooks"
local limits = require "tidewheel.internal.net.limits"
local net = require "tidewheel.internal.net"
local pipes = require "tidewheel.internal.system.pipes"
local protocol = require "tidewheel.internal.net.protocol"
local readiness = require "tidewheel.internal.fiber.readiness"
local scopes = require "tidewheel.internal.fiber.scopes"

return {
  version = require "tidewheel.core.version",

  run = require "tidewheel.internal.fiber.run",
  fiber = core.fiber,
  current = core.current,
  yield = core.yield,
  pace = core.pace,
  park = core.park,
  wake = core.wake,
  now = core.now,
  advance = core.advance,
  patch_stdlib = require "tidewheel.internal.fiber.stdlib",
  fiber_local = require("tidewheel.internal.sync.local").new,
  dump_fibers = require("tidewheel.internal.fiber.dump").fibers,
  await_sleep = core.await_sleep,
  await_read = readiness.await_read,
  await_write = readiness.await_write,

  with_timeout = scopes.with_timeout,
  within = scopes.within,
  with_cancel = scopes.with_cancel,
  shield = scopes.shield,
  nursery = require "tidewheel.internal.fiber.nursery",
  is_cancellation = errors.is_cancellation,
  is_cancelled = core.interrupted,
  dispensable = core.dispensable,

  on_error = errors.on_error,
  trace = errors.trace,
  traceback = errors.traceback,
  report = errors.report_caught,
  rethrow = errors.rethrow,
  is_outage = errors.is_outage,

  channel = require("tidewheel.internal.sync.channel").new,
  select = require "tidewheel.internal.sync.select",
  semaphore = require("tidewheel.internal.sync.semaphore").new,
  gate = require("tidewheel.internal.sync.gate").new,
  mutex = require("tidewheel.internal.sync.mutex").new,
  future = require("tidewheel.internal.sync.future").new,
  event = require("tidewheel.internal.sync.event").new,
  ticker = require("tidewheel.internal.sync.ticker").new,

  protocol = protocol.new,
  Connection = require "tidewheel.internal.net.connection",
  listen = net.listen,
  connect = net.connect,
  networks = require("tidewheel.internal.net.networks").matcher,
  admit = core.admit,
  on_drain = hooks.on_drain,
  is_draining = hooks.is_draining,
  on_reclaim = hooks.on_reclaim,
  watch = require "tidewheel.internal.net.watch",
  signal = require("tidewheel.internal.system.signal").listen,
  pipe = pipes.pipe,
  socket_pair = pipes.socket_pair,
  adopt = pipes.adopt,
  child = child.start,
  execute = require "tidewheel.internal.system.execute",
  udp = require "tidewheel.internal.net.udp",
  resolve = require("tidewheel.internal.net.names").resolve,
  read_file = file.read,
  write_file = file.write,
  service = require("tidewheel.internal.system.services").declare,
  offload = require "tidewheel.internal.system.offload",

  attach_loop = drivers.attach,
  detach_loop = drivers.detach,
  loop = drivers.loop,

  configure = limits.configure,
  stats = core.stats,
  backend = core.backend,
  is_callable = core.is_callable,
}
