#include "lua/fiber/object.h"

#include <limits.h>
#include <string.h>

/* An object's metatable has these under integer keys. */
enum { WITH_FIELDS = 1, KEPT = 2, CLASS = 3, MARK = 4 };

static char is_object; /* its address is the MARK */
static int open_objects = LUA_NOREF;
static size_t holds, field_tables;

static int l_get_field(lua_State *L)
{
    if (lua_getiuservalue(L, 1, 1) == LUA_TTABLE) {
        lua_pushvalue(L, 2);
        if (lua_rawget(L, -2) != LUA_TNIL)
            return 1;
    }
    lua_pushvalue(L, 2);
    lua_gettable(L, lua_upvalueindex(1));
    return 1;
}

/* Until its first field is set, an object finds its methods without calling into C. */
static int l_set_field(lua_State *L)
{
    if (lua_getiuservalue(L, 1, 1) != LUA_TTABLE) {
        lua_newtable(L);
        lua_pushvalue(L, -1);
        lua_setiuservalue(L, 1, 1);
        lua_getmetatable(L, 1);
        lua_rawgeti(L, -1, WITH_FIELDS);
        lua_setmetatable(L, 1);
        lua_pop(L, 1);
        tw_object *object = lua_touserdata(L, 1);
        object->has_fields = true;
        field_tables += object->ref != 0;
    }
    lua_pushvalue(L, 2);
    lua_pushvalue(L, 3);
    lua_rawset(L, -3);
    return 0;
}

/* A sealed class calls its own methods on objects that users hold, so no field may hide one. */
static int l_set_field_sealed(lua_State *L)
{
    lua_pushvalue(L, 2);
    if (lua_gettable(L, lua_upvalueindex(1)) == LUA_TFUNCTION && lua_type(L, 2) == LUA_TSTRING)
        return luaL_error(L, "'%s' is a method of this connection: give the field another name",
                          lua_tostring(L, 2));
    lua_pop(L, 1);
    return l_set_field(L);
}

static void l_new_metatable(lua_State *L, int class, const char *name, const luaL_Reg *metamethods)
{
    lua_createtable(L, MARK, 8); /* sized so that the integer keys stay in the array part */
    luaL_setfuncs(L, metamethods, 0);
    lua_pushlightuserdata(L, &is_object);
    lua_rawseti(L, -2, MARK);
    lua_pushstring(L, name);
    lua_setfield(L, -2, "__name");
    lua_getfield(L, class, "tw.sealed");
    lua_CFunction set = lua_toboolean(L, -1) ? l_set_field_sealed : l_set_field;
    lua_pop(L, 1);
    lua_pushvalue(L, class);
    lua_pushcclosure(L, set, 1);
    lua_setfield(L, -2, "__newindex");
    lua_pushvalue(L, class);
    lua_rawseti(L, -2, CLASS);
    lua_pushvalue(L, class);
    lua_setfield(L, -2, "__metatable");
    lua_getfield(L, class, "close");
    lua_setfield(L, -2, "__close");
}

void tw_object_metatable(lua_State *L, const char *name, const luaL_Reg *metamethods)
{
    int class = lua_gettop(L);
    l_new_metatable(L, class, name, metamethods);
    lua_pushvalue(L, class);
    lua_setfield(L, -2, "__index");

    l_new_metatable(L, class, name, metamethods);
    lua_pushvalue(L, class);
    lua_pushcclosure(L, l_get_field, 1);
    lua_setfield(L, -2, "__index");
    lua_pushvalue(L, -2);
    lua_rawseti(L, -2, KEPT);
    lua_rawseti(L, -2, WITH_FIELDS);
    lua_replace(L, class);
}

void tw_object_metatable_keep(lua_State *L, int metatable)
{
    lua_rawseti(L, metatable, KEPT);
}

void tw_object_set_metatable(lua_State *L, int index)
{
    bool has_fields = lua_getiuservalue(L, index, 1) == LUA_TTABLE;
    lua_pop(L, 1);
    if (has_fields) {
        lua_rawgeti(L, -1, WITH_FIELDS);
        lua_remove(L, -2);
    }
    lua_setmetatable(L, index);
}

void *tw_object_new(lua_State *L, size_t size, int kind, int metatable)
{
    metatable = lua_absindex(L, metatable);
    tw_object *object = lua_newuserdatauv(L, size, 1);
    memset(object, 0, size);
    object->kind = (uint8_t)kind;
    lua_rawgeti(L, LUA_REGISTRYINDEX, open_objects);
    lua_pushvalue(L, -2);
    object->ref = luaL_ref(L, -2);
    lua_pop(L, 1);
    lua_pushvalue(L, metatable);
    lua_setmetatable(L, -2);
    return object;
}

void tw_object_release(tw_object *object)
{
    if (!object->ref)
        return;
    lua_rawgeti(tw_host, LUA_REGISTRYINDEX, open_objects);
    luaL_unref(tw_host, -1, object->ref);
    lua_pop(tw_host, 1);
    object->ref = 0;
    holds -= object->holds_loop;
    field_tables -= object->has_fields;
}

void tw_object_push(lua_State *L, const tw_object *object)
{
    lua_rawgeti(L, LUA_REGISTRYINDEX, open_objects);
    lua_rawgeti(L, -1, object->ref);
    lua_replace(L, -2);
}

int tw_object_push_member(lua_State *L, const tw_object *object, const char *name)
{
    if (!object->has_fields)
        return lua_getfield(L, -1, name);
    lua_getmetatable(L, -1);
    lua_rawgeti(L, -1, CLASS);
    int type = lua_getfield(L, -1, name);
    lua_copy(L, -1, -3);
    lua_pop(L, 2);
    return type;
}

int tw_object_push_call(lua_State *L, const tw_object *object, const char *name)
{
    lua_rawgeti(L, LUA_REGISTRYINDEX, open_objects);
    lua_rawgeti(L, -1, object->ref);
    int type = tw_object_push_member(L, object, name);
    lua_replace(L, -3);
    return type;
}

void tw_object_hold_loop(tw_object *object)
{
    holds += object->ref && !object->holds_loop;
    object->holds_loop = true;
}

size_t tw_object_field_tables(void)
{
    return field_tables;
}

size_t tw_object_holds(void)
{
    return holds;
}

void *tw_object_test(lua_State *L, int arg, int kind)
{
    tw_object *object = lua_touserdata(L, arg);
    if (!object || !lua_getmetatable(L, arg))
        return NULL;
    lua_rawgeti(L, -1, MARK);
    bool marked = lua_touserdata(L, -1) == &is_object;
    lua_pop(L, 2);
    return marked && (kind == TW_ANY_OBJECT || object->kind == kind) ? object : NULL;
}

void *tw_object_check_slowly(lua_State *L, int arg, int kind)
{
    static const char *const names[] = {"object", "connection", "listener", "descriptor", "watch"};
    tw_object *object = tw_object_test(L, arg, kind);
    luaL_argexpected(L, object, arg, names[kind]);
    return object;
}

bool tw_object_has_reader(const tw_object *object)
{
    for (tw_link *link = object->waiters.first; link;
         link = tw_thin_list_next(&object->waiters, link))
        if (tw_waiter(link)->reading)
            return true;
    return false;
}

void tw_object_check_no_reader(lua_State *L, const tw_object *object, const char *name)
{
    if (tw_object_has_reader(object))
        luaL_error(L, "%s: another fiber is already reading from this object", name);
}

int tw_check_descriptor(lua_State *L, int arg)
{
    lua_Integer fd = luaL_checkinteger(L, arg);
    luaL_argcheck(L, fd >= 0 && fd <= INT_MAX, arg, "not a descriptor");
    return (int)fd;
}

void tw_require_loop(lua_State *L)
{
    tw_host_claim(L);
    lua_getglobal(L, "require");
    lua_pushliteral(L, "tidewheel.core");
    lua_call(L, 1, 0);
}

/* core.objects() -> a list of the open objects */
static int l_objects(lua_State *L)
{
    lua_newtable(L);
    lua_rawgeti(L, LUA_REGISTRYINDEX, open_objects);
    lua_Integer count = 0;
    for (lua_pushnil(L); lua_next(L, -2);) {
        if (lua_type(L, -1) == LUA_TUSERDATA)
            lua_rawseti(L, -4, ++count);
        else
            lua_pop(L, 1);
    }
    lua_pop(L, 1);
    return 1;
}

void tw_open_objects(lua_State *L)
{
    if (open_objects == LUA_NOREF) {
        lua_newtable(L);
        open_objects = luaL_ref(L, LUA_REGISTRYINDEX);
    }
    lua_pushcfunction(L, l_objects);
    lua_setfield(L, -2, "objects");
}
