/*
 * tidewheel.core.stall: how long the loop's turns take, and where a fiber blocks it.
 *
 * A thread looks at the loop several times within the limit, and counts the looks that find it
 * asleep in one run of a fiber. Counting looks instead of reading the clock leaves out the time for
 * which the process was stopped.
 */
#include "lua/fiber/fiber.h"
#include "platform/libc.h"
#include "platform/onlooker.h"
#include "reactor/thread.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REPORT "tw.stall.report"
#define LOG_FILE "tw.stall.log_file"
#define STILL "a call is still blocking the loop, at "

enum { LOOKS = 4, MAX_FRAMES = 24, STACK_TEXT = 4096, THREAD_STACK = 256 * 1024 };

static const int LAG_BOUNDS_MS[] = {1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000};
enum { BUCKETS = sizeof LAG_BOUNDS_MS / sizeof *LAG_BOUNDS_MS };
static lua_Integer lag_counts[BUCKETS + 1];
static tw_time lag_total;

typedef struct settings {
    tw_observed loop;
    tw_time period, patience;
    bool json;
    const char *log_file;
} settings;
static settings watch;

/* The thread writes `stack` while `unreported` is false, and the loop reads it while it is true. */
static char stack[STACK_TEXT];
static atomic_bool unreported;
static atomic_int blocked_looks;

/* Appends a line for each call: its source, its line and its name, between tabs. */
static void describe_thread(lua_State *thread, char *text, size_t size)
{
    lua_Debug frame;
    for (int level = 0; level < MAX_FRAMES && lua_getstack(thread, level, &frame); level++) {
        lua_getinfo(thread, "Sln", &frame);
        size_t used = strlen(text);
        snprintf(text + used, size - used, "%s\t%d\t%s\n",
                 frame.source[0] == '@' ? frame.source + 1 : frame.short_src, frame.currentline,
                 frame.name ? frame.name : "");
    }
}

static void describe_fiber(char *text, size_t size)
{
    if (!tw_current)
        return;
    describe_thread(tw_current->inner, text, size);
    if (tw_current->inner != tw_current->thread)
        describe_thread(tw_current->thread, text, size);
}

/* The stack as "file:line < file:line", in characters that need no escaping in any log. */
static void list_places(char *places, size_t size)
{
    places[0] = '\0';
    for (const char *frame = stack, *tab; (tab = strchr(frame, '\t'));) {
        size_t used = strlen(places);
        long line = strtol(tab, NULL, 10);
        if (line > 0)
            snprintf(places + used, size - used, "%s%.*s:%ld", used ? " < " : "",
                     (int)(tab - frame), frame, line);
        frame = strchrnul(tab, '\n');
        frame += *frame != '\0';
    }
    for (char *c = places; *c; c++) {
        if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\')
            *c = '?';
    }
}

/* The loop may never get to log the stall, since the master kills a worker that hangs. */
static void announce(void)
{
    char date[32], places[STACK_TEXT];
    struct tm parts;
    time_t now = time(NULL);
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
    list_places(places, sizeof places);
    int fd = watch.log_file ? open(watch.log_file, O_WRONLY | O_APPEND | O_CLOEXEC) : STDERR_FILENO;
    dprintf(fd,
            watch.json ? "{\"time\":\"%s\",\"level\":\"warn\",\"message\":\"" STILL "%s\"}\n"
                       : "%s warn " STILL "%s\n",
            date, places[0] ? places : "an unknown place");
    if (watch.log_file && fd >= 0)
        close(fd);
}

static void *look_on(void *unused)
{
    (void)unused;
    if (tw_onlooker_begin() && watch.log_file)
        close(STDERR_FILENO); /* or it would hold on to the file after a rotation */
    const struct timespec period = {watch.period / (1000 * TW_MS), watch.period % (1000 * TW_MS)};
    unsigned last_run = 0;
    int looks = 0;
    bool described = false;
    for (;;) {
        nanosleep(&period, NULL);
        unsigned run = atomic_load_explicit(&tw_fiber_run, memory_order_relaxed);
        if (run != last_run || run == 0) {
            last_run = run, looks = 0, described = false;
            continue;
        }
        if (!tw_onlooker_is_asleep(&watch.loop) || ++looks < LOOKS)
            continue;
        if (!described && !unreported) {
            described = tw_onlooker_describe(&watch.loop, describe_fiber, stack, sizeof stack) &&
                        tw_fiber_run == run;
            blocked_looks = looks;
            unreported = described;
        } else if (described) {
            blocked_looks = looks;
            if (looks == watch.patience / watch.period + LOOKS)
                announce();
        }
    }
    return NULL;
}

static void on_turn(tw_time length)
{
    int bucket = 0;
    while (bucket < BUCKETS && length > LAG_BOUNDS_MS[bucket] * TW_MS)
        bucket++;
    lag_counts[bucket]++;
    lag_total += length;
    if (!unreported)
        return;
    /* On average, the stall began and ended half a period beyond the looks that saw it. */
    lua_getfield(tw_host, LUA_REGISTRYINDEX, REPORT);
    lua_pushnumber(tw_host, (lua_Number)((blocked_looks + 1) * watch.period) / TW_MS);
    tw_call_hook(tw_host, 1);
    unreported = false;
}

/* stall.stack() -> what describe_thread wrote. Only `report` may call it. */
static int l_stack(lua_State *L)
{
    lua_pushstring(L, unreported ? stack : "");
    return 1;
}

/*
 * stall.watch([limit_ms], patience_ms, report, json, [log_file]) -> true | nil, message, code
 * Starts to time the turns. report(ms) is called after one in which a fiber has blocked for the
 * limit. A stall that outlasts that by `patience_ms` is also logged while it goes on.
 */
static int l_watch(lua_State *L)
{
    tw_require_loop(L);
    tw_time limit = tw_opt_duration(L, 1), patience = tw_opt_duration(L, 2);
    luaL_argcheck(L, limit >= TW_MS, 1, "out of range");
    luaL_checktype(L, 3, LUA_TFUNCTION);
    const char *log_file = luaL_optstring(L, 5, NULL);
    if (tw_on_turn)
        return luaL_error(L, "the loop is being watched already");
    lua_settop(L, 5);
    lua_setfield(L, LUA_REGISTRYINDEX, LOG_FILE);
    watch = (settings){tw_observed_self(), limit / LOOKS, patience, lua_toboolean(L, 4), log_file};
    lua_pushvalue(L, 3);
    lua_setfield(L, LUA_REGISTRYINDEX, REPORT);
    tw_on_turn = on_turn;

    int rc = limit == TW_NEVER
                 ? 0
                 : tw_thread_start(look_on, NULL, THREAD_STACK, PTHREAD_CREATE_DETACHED);
    if (rc < 0)
        return tw_push_errno(L, "cannot watch for calls that block the loop", rc);
    lua_pushboolean(L, 1);
    return 1;
}

/* stall.lag() -> the turns' total in seconds, their counts by length, the lengths' upper bounds */
static int l_lag(lua_State *L)
{
    lua_pushnumber(L, (lua_Number)lag_total / (1000 * TW_MS));
    lua_newtable(L);
    lua_newtable(L);
    for (int i = 0; i <= BUCKETS; i++) {
        lua_pushinteger(L, lag_counts[i]);
        lua_rawseti(L, -3, i + 1);
        if (i == BUCKETS)
            break;
        lua_pushnumber(L, LAG_BOUNDS_MS[i] / 1000.0);
        lua_rawseti(L, -2, i + 1);
    }
    return 3;
}

TW_EXPORT int luaopen_tidewheel_core_stall(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"watch", l_watch}, {"stack", l_stack}, {"lag", l_lag}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
