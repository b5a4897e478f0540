/* What the two files of tidewheel.core.postgres share. */
#ifndef TW_LUA_DB_POSTGRES_H
#define TW_LUA_DB_POSTGRES_H

#include <libpq-fe.h>
#include <lua.h>
#include <stdbool.h>

enum { BOOL = 16, BYTEA = 17, INT8 = 20, INT2 = 21, INT4 = 23, FLOAT4 = 700, FLOAT8 = 701 };

/* What libpq has allocated is kept here, where a Lua error cannot lose it. */
typedef struct pgconn {
    PGconn *conn;
    PGresult *result;
    unsigned char *bytes;
    PQconninfoOption *options;
    bool is_held; /* `gather` has left the result for `advance` */
    bool notes_types, keeps_notifications;
} pgconn;

/* Pushes the rows of `l->result`: tables by column name, or else lists. */
void tw_push_pg_rows(lua_State *L, pgconn *l, bool by_name);

#endif
