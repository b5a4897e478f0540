/*
 * The spool: temporary files without names, which hold the output that clients are slow to take.
 * A worker has one folder for them and one total quota, for connections and HTTP/2 streams alike.
 */
#ifndef TW_SPOOL_H
#define TW_SPOOL_H

#include <stdbool.h>
#include <stdint.h>

/* Returns 0 or a negative errno. */
int tw_spool_set_directory(const char *path);

void tw_spool_set_total_quota(int64_t bytes);

/* Makes a file there. Returns its descriptor, or a negative errno. */
int tw_spool_open_file(void);

/* The bytes of output in all the files. The output queues count them in and out. */
int64_t tw_spool_total(void);
void tw_spool_count(int64_t change);

/* True if the worker's total quota allows that much more. */
bool tw_spool_has_room(int64_t bytes);

/* What one connection may hold, given its `max_spool`. */
int64_t tw_spool_quota(int64_t max_spool);

/* How large each of that connection's files may grow. */
int64_t tw_spool_file_size(int64_t max_spool);

/* A failure to write is kept until someone can log it. Taking gives a negative errno, or 0. */
void tw_spool_note_error(int error);
int tw_spool_take_error(void);

#endif
