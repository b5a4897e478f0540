---@meta tidewheel.core.balancer

---src/lua/net/balancer.c describes each function.
---@class tw.CoreBalancer
---@field read_header async fun(conn: tw.Connection): true?, string?, string?
---@field admit fun(conn: tw.Connection, policy: tw.Policy, tls: tw.TlsContext?, counts: boolean)
local balancer = {}

return balancer
