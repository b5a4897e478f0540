/* One line of an access log: the combined format followed by the seconds taken, or JSON. */
#ifndef TW_WIRE_LOG_ACCESS_LINE_H
#define TW_WIRE_LOG_ACCESS_LINE_H

#include "stream/socket.h"
#include "support/slice.h"

/* A field's bytes past this many are left out. */
enum { TW_ACCESS_FIELD = 8192 };

/* Texts that are empty, and numbers below zero, are not known. */
typedef struct tw_access {
    const tw_peer *peer;
    tw_slice user, request, referer, agent, id, host, backend;
    int64_t status, bytes, microseconds;
} tw_access;

/* The line, with its LF, is valid until the next call. For the loop's thread only. */
tw_slice tw_access_line(const tw_access *entry, bool json);

#endif
