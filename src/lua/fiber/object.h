/*
 * What connections, listeners and every other watched object share on the Lua side: a userdata
 * that stays alive while it is open, a class, fields made on first use, and fibers that it owns.
 */
#ifndef TW_LUA_FIBER_OBJECT_H
#define TW_LUA_FIBER_OBJECT_H

#include "lua/fiber/fiber.h"

/* The first member of each such userdata. The second is the tw_watch whose task steps it. */
typedef struct tw_object {
    tw_thin_list fibers;  /* the fibers that end with it */
    tw_thin_list waiters; /* the fibers that are parked on it */
    int ref;              /* into the table of open objects; 0 once released */
    uint8_t kind;
    bool holds_loop : 1; /* tw.run does not return while it is open */
    bool has_deferred : 1;
    bool has_fields : 1;
    bool started : 1;  /* its first step has begun */
    bool stepping : 1; /* a fiber is running its step */
    bool requeued : 1; /* it is to be stepped even without an event */
    bool ended : 1;    /* it is closed, and its fibers are over */
    /* The rest are a connection's own, kept here because these bits would otherwise be padding. */
    bool saw_eof : 1;       /* its handler has been told that the input has ended */
    bool failure_known : 1; /* its failure has been logged, and its fibers cancelled */
    bool counted : 1;       /* towards max_per_address */
    bool accepted : 1;      /* by a listener, so it counts towards max_connections */
    bool half_closed : 1;   /* on_half_close has been spawned */
    bool mid_request : 1;   /* its step has consumed input, and has not written since */
    bool first_is_over : 1; /* first_timeout no longer limits a read(n) */
    bool beating : 1;       /* its heartbeat is running */
} tw_object;

enum { TW_ANY_OBJECT, TW_CONNECTION, TW_LISTENER, TW_DESCRIPTOR, TW_WATCHED, TW_OBJECT_KINDS };

/*
 * Replaces the class table on top of the stack with a metatable for objects of that class. If the
 * class has "tw.sealed", they refuse a field that would hide a method.
 */
void tw_object_metatable(lua_State *L, const char *name, const luaL_Reg *metamethods);

/* Keeps the value on top of the stack alive for as long as objects of that metatable are. */
void tw_object_metatable_keep(lua_State *L, int metatable);

/* Pops a metatable and gives it to the object at `index`, which keeps its fields. */
void tw_object_set_metatable(lua_State *L, int index);

/* Pushes an open, otherwise zeroed object. It lives until tw_object_release. */
void *tw_object_new(lua_State *L, size_t size, int kind, int metatable);

/* After this the object may be collected, so it must be in no list of the reactor's. */
void tw_object_release(tw_object *object);

void tw_object_push(lua_State *L, const tw_object *object);

/* Pushes a member of the class of the object on top of the stack. No field can hide it. */
int tw_object_push_member(lua_State *L, const tw_object *object, const char *name);

/* Pushes such a member and then the object, ready for a call. Returns the member's type. */
int tw_object_push_call(lua_State *L, const tw_object *object, const char *name);

void tw_object_hold_loop(tw_object *object);
size_t tw_object_holds(void);

/* How many open objects have a table of fields. */
size_t tw_object_field_tables(void);

/* The object at `arg`. If it is not of that kind, `test` gives NULL and `check` raises. */
void *tw_object_test(lua_State *L, int arg, int kind);
void *tw_object_check_slowly(lua_State *L, int arg, int kind);

static inline void *tw_object_check(lua_State *L, int arg, int kind)
{
    tw_object *object = lua_touserdata(L, arg);
    if (tw_current && object && object == tw_current->owner && object->kind == kind)
        return object;
    return tw_object_check_slowly(L, arg, kind);
}

/* Raises if another fiber is parked as the object's reader. */
void tw_object_check_no_reader(lua_State *L, const tw_object *object, const char *name);
bool tw_object_has_reader(const tw_object *object);

/* A descriptor number, which need not be open. */
int tw_check_descriptor(lua_State *L, int arg);

void tw_open_objects(lua_State *L);

#endif
