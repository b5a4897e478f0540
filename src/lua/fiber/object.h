/*
 * What connections, listeners and every other watched object share on the Lua side: a userdata
 * that stays alive while it is open, a class, fields made on first use, and fibers that it owns.
 */
#ifndef TW_LUA_FIBER_OBJECT_H
#define TW_LUA_FIBER_OBJECT_H

#include "lua/fiber/fiber.h"

/* The first member of each such userdata. */
typedef struct tw_object {
    tw_thin_list fibers;  /* that end with it */
    tw_thin_list waiters; /* parked on it */
    int ref;              /* into the table of open objects; 0 once released */
    uint8_t kind;
    bool holds_loop : 1; /* tw.run does not return while it is open */
    bool has_deferred : 1;
    bool has_fields : 1;
    bool ended : 1; /* closed, and its fibers are over */
    /* Where its event_step stands. */
    bool started : 1;
    bool stepping : 1;
    bool requeued : 1;
    bool saw_eof : 1;
    bool failure_known : 1;
    bool counted : 1; /* against its address */
} tw_object;

enum { TW_ANY_OBJECT, TW_CONNECTION, TW_LISTENER, TW_DESCRIPTOR, TW_WATCHED };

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

/* With the object on top of the stack, pushes that member of its class, whatever its fields are. */
int tw_object_push_member(lua_State *L, const tw_object *object, const char *name);

void tw_object_hold_loop(tw_object *object);
size_t tw_object_holds(void);

/* How many open objects have a table of fields. */
size_t tw_object_field_tables(void);

/* The object at `arg`. If it is not one of that kind, the first gives NULL and the others raise. */
void *tw_object_test(lua_State *L, int arg, int kind);
void *tw_object_check_slowly(lua_State *L, int arg, int kind);

static inline void *tw_object_check(lua_State *L, int arg, int kind)
{
    tw_object *object = lua_touserdata(L, arg);
    if (tw_current && object && object == tw_current->owner && object->kind == kind)
        return object;
    return tw_object_check_slowly(L, arg, kind);
}

void tw_object_adopt(tw_object *object, tw_fiber *fiber);

/*
 * Queues the call at index 2 and up as a fiber of the object, and pushes its handle. With a reason
 * in `closed`, it starts out cancelled.
 */
void tw_object_spawn(lua_State *L, tw_object *object, const tw_job *job, const char *closed);

/* Cancels the object's fibers: all of them, or those with the given job. */
void tw_object_cancel(tw_object *object, const tw_job *job, const char *reason);

/* Marks the object as ended and queues its deferred calls. False if it must be tried again. */
bool tw_object_end(tw_object *object);

/* Raises if another fiber is parked as the object's reader. */
void tw_object_check_no_reader(lua_State *L, const tw_object *object, const char *name);
bool tw_object_has_reader(const tw_object *object);

/* Wakes the waiters. Only a task's step may call it, as a lone waiter runs on the spot. */
void tw_object_run_waiters(tw_object *object);

/* A descriptor number, which need not be open. */
int tw_check_descriptor(lua_State *L, int arg);

void tw_open_objects(lua_State *L);

#endif
