/* Non-blocking reads and sends, one at a time or a batch in one system call. */
#ifndef TW_TRANSFER_H
#define TW_TRANSFER_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum { TW_BATCH = 64 };

typedef struct tw_transfer {
    int fd;
    bool is_socket;
    bool is_send;
    bool more; /* further output follows at once, so a partial packet may wait for it */
    void *data;
    size_t len;
    ssize_t result; /* bytes moved, or a negative errno */
} tw_transfer;

/* Performs up to TW_BATCH transfers, each on its own descriptor. None is in flight afterwards. */
void tw_transfer_all(tw_transfer *transfers, size_t count);

/* While it is not allowed, transfers use recv and send instead of io_uring. */
void tw_transfer_allow_ring(bool allowed);
bool tw_transfer_has_ring(void);

#endif
