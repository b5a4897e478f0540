/*
 * Lets a thread refuse to wait for the disk: while it does, a read of something that is not in the
 * kernel's page cache fails the statement. On a file system that cannot tell, reads
 * wait as usual.
 */
#ifndef TW_LUA_DB_SQLITE_NOWAIT_H
#define TW_LUA_DB_SQLITE_NOWAIT_H

#include <stdbool.h>

/* Once, before any database is opened. */
void tw_nowait_install(void);

/* For this thread. Returns how many of its reads have been refused so far. */
unsigned tw_nowait_set(bool refuse);

/* Until the next tw_nowait_set, reads beyond this many are refused even if they would not wait. */
void tw_nowait_limit(unsigned reads);

#endif
