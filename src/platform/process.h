/* Facts about processes, and starting them. Failures are negative errnos unless noted. */
#ifndef TW_PLATFORM_PROCESS_H
#define TW_PLATFORM_PROCESS_H

#include <limits.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The running program's file, through every link. */
int tw_program_path(char path[PATH_MAX]);

/* How many cores this process may run on. */
int tw_core_count(void);

/* How much of a process is in memory, or -1 if the system does not say. */
int64_t tw_resident_bytes(pid_t pid);

/* Raises the limit on open files as far as the system allows. */
void tw_raise_descriptor_limit(void);

/* Sets an alarm of so many seconds when the parent dies; 0 for none. The last call counts. */
void tw_alarm_when_orphaned(unsigned seconds);

/*
 * A child gets the descriptors that it is passed, and no others: the gaps between those and the
 * rest above them are closed. These return a positive errno, as the posix_spawn calls do.
 */
int tw_spawn_pass(posix_spawn_file_actions_t *actions, int source, int target);
int tw_spawn_close_gap(posix_spawn_file_actions_t *actions, int target);
int tw_spawn_close_rest(posix_spawn_file_actions_t *actions, int first);
extern const short tw_spawn_flags; /* which must be among the attributes */

#endif
