---@meta tidewheel.core.watch

---src/lua/net/watch.c describes each function.
---@class tw.CoreWatch
---@field methods table<string, function>
---@field new fun(class: table, step?: function|false, fd?: integer, events?: string, mode?: string, owned?: boolean): any, string?, string?
---@field await async fun(object: tw.Object, name: string, direction?: "r"|"w", ms?: number, would_block?: boolean): 1|-1, string?
---@field wake fun(object: tw.Object)
---@field hold_loop fun(object: tw.Object)
---@field tether fun(object: tw.Object, on: boolean)
---@field rearm fun(object: tw.Object, events?: string)
---@field is_open fun(value: any): boolean
---@field fileno fun(object: tw.Object): integer?
local watch = {}

return watch
