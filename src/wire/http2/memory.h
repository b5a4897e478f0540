/* The allocator of one nghttp2 session. */
#ifndef TW_WIRE_HTTP2_MEMORY_H
#define TW_WIRE_HTTP2_MEMORY_H

#include <nghttp2/nghttp2.h>
#include <stdbool.h>

/*
 * A session begins with two large blocks, in which it keeps nothing while it is idle: a buffer for
 * the frame being sent, and a table of streams. They get pages of their own.
 */
typedef struct tw_h2_memory {
    struct tw_h2_pages {
        char *bytes;
        size_t size;
    } frame, table;
    void *held;          /* freed by the library, which may yet free it again */
    bool holds_next;     /* block that is freed */
    bool frame_is_known; /* to be that buffer, which the library does not promise */
    bool opening;        /* the session is being made */
} tw_h2_memory;

nghttp2_mem tw_h2_memory_hooks(tw_h2_memory *memory);

/* Follows the end of the session. */
void tw_h2_memory_close(tw_h2_memory *memory);

/* Takes where a frame that the library sends begins. */
void tw_h2_memory_note_frame(tw_h2_memory *memory, const void *start);

/* Lets the kernel have those pages until they are next used. No frame may be half sent. */
void tw_h2_memory_rest(const tw_h2_memory *memory);

#endif
