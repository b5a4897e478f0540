/* Walking a path down the tree that tidewheel.http.apps.router builds. */
#include "lua/http/http.h"

enum { ROOT = 1, PATH, ESCAPED, METHOD, ALLOWED }; /* the arguments */
enum { LITERALS = 1, PARAMETER, REST, ROUTES };    /* a node's items */
enum { MAX_SEGMENTS = 100, SLOTS_PER_SEGMENT = 8 };

typedef struct search {
    lua_State *L;
    bool escaped;
    int depth, taken;
    int values[MAX_SEGMENTS]; /* the stack slots of the parameters so far */
} search;

/* Pushes the node's item, if it has that one. */
static inline bool l_push_item(lua_State *L, int node, int item)
{
    return lua_rawgeti(L, node, item) == LUA_TTABLE;
}

static bool l_push_by_method(lua_State *L, int routes, const char *method)
{
    if (method)
        lua_pushstring(L, method);
    else
        lua_pushvalue(L, METHOD);
    return lua_rawget(L, routes) == LUA_TTABLE;
}

/* Pushes the node's route for the method. If there is none, adds those that it has to ALLOWED. */
static bool l_push_route(lua_State *L, int node)
{
    if (!l_push_item(L, node, ROUTES))
        return false;
    int routes = lua_gettop(L);
    if (l_push_by_method(L, routes, NULL) ||
        (tw_slice_is(tw_check_slice(L, METHOD), TW_SLICE("HEAD")) &&
         l_push_by_method(L, routes, "GET")) ||
        l_push_by_method(L, routes, "*"))
        return true;
    lua_settop(L, routes);
    for (lua_pushnil(L); lua_istable(L, ALLOWED) && lua_next(L, routes); lua_rawset(L, ALLOWED)) {
        lua_pushvalue(L, -2);
        lua_insert(L, -2);
    }
    return false;
}

static int l_push_value(const search *s, tw_slice text)
{
    if (!s->escaped)
        tw_push_slice(s->L, text);
    else if (!tw_push_unescaped(s->L, text, false))
        luaL_argerror(s->L, PATH, "malformed escape");
    return lua_gettop(s->L);
}

static bool l_find(search *s, int node, tw_slice path);

/* Goes on from the node on top of the stack, with the path from its next slash, if any. */
static bool l_descend(search *s, tw_slice rest)
{
    int node = lua_gettop(s->L);
    return rest.len > 0 ? l_find(s, node, tw_slice_from(rest, 1)) : l_push_route(s->L, node);
}

/* Leaves the route on top of the stack. A literal wins over a parameter, and that over the rest. */
static bool l_find(search *s, int node, tw_slice path)
{
    lua_State *L = s->L;
    if (s->depth == MAX_SEGMENTS)
        return false;
    s->depth++;
    while (s->escaped && path.len > 0 && path.data[0] == '/') /* an empty segment hides no route */
        path = tw_slice_from(path, 1);
    luaL_checkstack(L, SLOTS_PER_SEGMENT + LUA_MINSTACK, NULL);
    const char *slash = memchr(path.data, '/', path.len);
    tw_slice segment = {path.data, slash ? (size_t)(slash - path.data) : path.len};
    tw_slice rest = tw_slice_from(path, segment.len);
    int value = l_push_value(s, segment), taken = s->taken;

    if (l_push_item(L, node, LITERALS)) {
        lua_pushvalue(L, value);
        if (lua_rawget(L, -2) == LUA_TTABLE && l_descend(s, rest))
            return true;
    }
    s->values[s->taken++] = value;
    if (segment.len > 0 && l_push_item(L, node, PARAMETER) && l_descend(s, rest))
        return true;
    if (l_push_item(L, node, REST)) {
        int last = lua_gettop(L);
        s->values[taken] = l_push_value(s, path);
        if (l_push_route(L, last))
            return true;
    }
    lua_settop(L, value - 1);
    s->taken = taken;
    s->depth--;
    return false;
}

/*
 * http.find_route(root, path, escaped, method, [allowed])
 *   -> app, params or nil, [the route, if escaped] | nothing
 */
static int l_find_route(lua_State *L)
{
    luaL_checktype(L, ROOT, LUA_TTABLE);
    tw_slice path = tw_check_slice(L, PATH);
    lua_settop(L, ALLOWED);
    search s; /* its values are not zeroed */
    s.L = L;
    s.escaped = lua_toboolean(L, ESCAPED);
    s.depth = s.taken = 0;
    if (path.data[0] != '/' || !l_find(&s, ROOT, tw_slice_from(path, 1)))
        return 0;

    int route = lua_gettop(L);
    lua_rawgeti(L, route, 1);
    if (s.taken == 0)
        lua_pushnil(L);
    else
        lua_createtable(L, 0, s.taken);
    for (int i = 0; i < s.taken; i++) {
        lua_rawgeti(L, route, i + 2);
        lua_pushvalue(L, s.values[i]);
        lua_rawset(L, -3);
    }
    if (!s.escaped)
        return 2;
    lua_pushvalue(L, route);
    return 3;
}

void tw_open_http_routes(lua_State *L)
{
    lua_pushcfunction(L, l_find_route);
    lua_setfield(L, -2, "find_route");
    tw_set_integer(L, "MAX_SEGMENTS", MAX_SEGMENTS);
}
