---@meta tidewheel.core

---@class tw.Fiber
---@field id integer
local Fiber = {}

---Returns what the fiber returned, or raises its error.
---@async
---@return any ...
function Fiber:await() end

---Makes the fiber's wait, and all its later ones, raise.
---@return boolean changed # false if it had ended or been cancelled already
function Fiber:cancel() end

---@return boolean
function Fiber:is_done() end

---@class tw.Token
local Token = {}

---@return boolean changed # false if it had fired already
function Token:cancel() end

---@return boolean
function Token:cancelled() end

---@class tw.Connection
---@field [any] any # fields of your own
local Connection = {}

---The next line, without its LF or CRLF. A longer one gives "too_long" and is skipped.
---@async
---@param max? integer # limits.max_line
---@return string? line
---@return string? message
---@return string? code
function Connection:read_line(max) end

---Exactly `n` bytes.
---@async
---@param n integer
---@return string? bytes
---@return string? message
---@return string? code
function Connection:read(n) end

---Whatever has come, but at least a byte.
---@async
---@param max? integer
---@return string? bytes
---@return string? message
---@return string? code
function Connection:read_some(max) end

---As `read_some`, leaving the bytes unread.
---@async
---@param max? integer
---@return string? bytes
---@return string? message
---@return string? code
function Connection:peek(max) end

---How many bytes can be read without waiting.
---@return integer
function Connection:unread() end

---Whether it is open in both directions, with nothing unread or unsent.
---@return boolean
function Connection:is_quiet() end

---Whether the peer is known to have stopped sending. It may have left, or may await a reply.
---@return boolean
function Connection:is_half_closed() end

---Whether the running fiber is its step, one of its queued calls or one that it spawned.
---@return boolean
function Connection:in_own_fiber() end

---Queues strings, whole and in order; or one function, called once all earlier output has left.
---@async
---@param ... string|number|async fun(conn: tw.Connection)
---@return true? ok
---@return string? message
---@return string? code
function Connection:write(...) end

---As `write`, but fails with "full" where that would wait.
---@param ... string|number|async fun(conn: tw.Connection)
---@return true? ok
---@return string? message
---@return string? code
function Connection:try_write(...) end

---Queues a range of a regular file. An open file may be closed afterwards.
---@async
---@param file string|file*
---@param offset? integer # 0
---@param length? integer # the rest
---@return true? ok
---@return string? message
---@return string? code
function Connection:write_file(file, offset, length) end

---Waits until the kernel has all the output.
---@async
---@return true? ok
---@return string? message
---@return string? code
function Connection:flush() end

---@return integer bytes
function Connection:unsent() end

---Sends one more byte, up to seven, of what the next `write` will start with. That write then leaves
---them out. A peer that has gone answers with a reset.
---@param start string
function Connection:probe(start) end

---From now on the peer sees a reset, even if the process is killed, unless `close` or `shutdown`
---ends the output.
function Connection:guard_end() end

---@class tw.Timeouts
---@field idle? number|string|false # with no traffic either way; replaces `idle_timeout`
---@field read? number|string|false # to finish a read that has begun; replaces `line_timeout`
---@field silence? number|string|false # with nothing received

---Sets this connection's own timeouts. Those that are left out stay as they are.
---@param timeouts tw.Timeouts
function Connection:set_timeouts(timeouts) end

---Calls `fn`, or else the class's `on_heartbeat`, after each interval. `false` stops that.
---@param interval number|string|false
---@param fn? async fun(conn: tw.Connection, silence: number) # ms since input last came
function Connection:set_heartbeat(interval, fn) end

---Steps the connection again next turn, with or without input.
function Connection:requeue() end

---Starts a fiber that is cancelled when the connection closes, and closes it if it fails.
---@param fn function
---@param ... any
---@return tw.Fiber
function Connection:spawn(fn, ...) end

---Returns at once. The output drains, then the socket lingers and closes.
function Connection:close() end

---As `close` without the lingering, for a peer that has said it will send nothing more.
function Connection:hang_up() end

---Ends the sending side once the output has drained. Reading goes on.
function Connection:shutdown() end

---Drops the output and resets the connection.
function Connection:abort() end

---@return boolean
function Connection:is_closed() end

---@return boolean
function Connection:is_secure() end

---@return string address # "1.2.3.4:5", "[::1]:5" or "unix:"
function Connection:peer() end

---@class tw.TlsInfo
---@field version string
---@field cipher string
---@field resumed boolean
---@field alpn? string
---@field server_name? string
---@field peer_subject? string # of a certificate that was verified

---@return tw.TlsInfo?
function Connection:tls_info() end

---@class tw.Policy: userdata
---@class tw.Pem # a PEM file's text, outside Lua's heap

---@class tw.TlsContext: userdata

---@class tw.Descriptor
---@field close fun(self: tw.Descriptor)

---@class tw.Stats
---@field fibers integer
---@field timers integer
---@field watches integer
---@field connections integer
---@field spool_bytes integer
---@field buffer_bytes integer

---What the Lua modules build on. The C sources describe each function.
---@class tw.Core
---@field connection tw.Connection
---@field hooks table<string, function>
---@field fiber fun(fn: function, ...): tw.Fiber
---@field current fun(): tw.Fiber?
---@field fail_quietly fun(err: any)
---@field yield async fun()
---@field pace async fun()
---@field await_sleep async fun(ms: number|string)
---@field park async fun(name: string, ms?: number): boolean
---@field check_wait fun(name: string)
---@field wake fun(fiber: tw.Fiber): boolean
---@field now fun(): number
---@field scope fun(name: string, ms: number|string|false|nil, body: any, shields?: boolean): tw.Token
---@field check_cancelled fun(name: string, scope?: tw.Token)
---@field interrupted fun(): boolean
---@field loop fun(ms?: number|string): "done"|"stopped"|"deadlock"|"overdue"
---@field unwind fun(bar_spawning?: boolean): "done"|"stopped"|"deadlock"
---@field stop fun()
---@field note_deep_stack fun()
---@field default_signals fun(on: boolean)
---@field set_virtual fun(on: boolean)
---@field is_virtual fun(): boolean
---@field advance fun(ms: number)
---@field fibers fun(from?: tw.Fiber, after?: integer, count?: integer): any[]
---@field locate fun(fiber: tw.Fiber, ours: string): ...
---@field inspect fun(fiber: tw.Fiber): table?
---@field describe_descriptor fun(fd: integer): string?
---@field locals fun(): table?
---@field set_locals fun(values: table): boolean
---@field objects fun(): table[]
---@field expect_deferred fun(object: any): boolean
---@field is_callable fun(value: any): boolean
---@field is_connection fun(value: any): boolean
---@field policy fun(class: table, name: string, mode: string, limits: table, patient?: boolean): tw.Policy
---@field set_policy fun(conn: tw.Connection, policy: tw.Policy)
---@field check_address fun(address: any): true?, string?, string?
---@field bind fun(address: string): integer?, string?, string?
---@field bound_address fun(fd: integer): string?, string?, string?
---@field listen fun(fd: integer, class: table, policy: tw.Policy, tls?: tw.TlsContext): tw.Listener
---@field take_turns fun()
---@field admit async fun(): true?, (number|string)?, "overloaded"?
---@field refusals fun(): integer
---@field set_max_queue_time fun(ms?: number)
---@field dispensable fun(): table # only for a `<close>` variable
---@field is_dispensable fun(conn: tw.Connection): boolean
---@field activity fun(conn: tw.Connection): string, integer?
---@field listener table # its methods
---@field connect fun(address: string, policy: tw.Policy, what: string): tw.Connection?, string?, string?
---@field adopt fun(fd: integer, policy: tw.Policy): tw.Connection?, string?, string?
---@field await_open async fun(conn: tw.Connection, name: string, what: string): true?, string?, string?
---@field descriptor fun(fd: integer): tw.Descriptor?, string?
---@field await_ready async fun(object: any, direction: "read"|"write", ms?: number): 1|-1, string?
---@field fileno fun(file: file*): integer?
---@field tls_context fun(server: boolean, verify: string, alpn: string, version?: string, cert?: tw.Pem, key?: tw.Pem, ca?: tw.Pem): tw.TlsContext?, string?, string?
---@field tls_add_host fun(context: tw.TlsContext, name: string, cert: tw.Pem, key: tw.Pem): true?, string?, string?
---@field tls_pem fun(path: string, text: string): tw.Pem
---@field tls_seconds_left fun(pem: tw.Pem): integer? # of its first certificate; below 0 once past
---@field tls_begin fun(conn: tw.Connection, context: tw.TlsContext, host?: string)
---@field stats fun(): tw.Stats
---@field backend fun(): "ring"|"epoll"|"kqueue"|"poll"
---@field set_spool_dir fun(path: string): true?, string?, string?
---@field set_max_total_spool fun(bytes: integer)
---@field set_max_connections fun(count: integer)
local core = {}

return core
