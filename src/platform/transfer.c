#include "platform/transfer.h"

#include "platform/net.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

enum { NOT_DONE = -EINPROGRESS };

/* io_uring ignores O_NONBLOCK. Without MSG_DONTWAIT, a transfer that would block stays pending. */
static int flags_of(const tw_transfer *transfer)
{
    return MSG_DONTWAIT | (transfer->is_send ? MSG_NOSIGNAL : 0) |
           (transfer->more ? TW_MSG_MORE : 0);
}

static void perform(tw_transfer *t)
{
    do {
        if (t->is_socket)
            t->result = t->is_send ? send(t->fd, t->data, t->len, flags_of(t))
                                   : recv(t->fd, t->data, t->len, flags_of(t));
        else
            t->result = t->is_send ? write(t->fd, t->data, t->len) : read(t->fd, t->data, t->len);
    } while (t->result < 0 && errno == EINTR);
    if (t->result < 0)
        t->result = -errno;
}

#ifdef TW_HAVE_URING
#include <liburing.h>

static struct io_uring ring;
static enum { UNTRIED, OPEN, OFF } ring_state;

void tw_transfer_allow_ring(bool allowed)
{
    if (ring_state == OPEN)
        io_uring_queue_exit(&ring);
    ring_state = allowed ? UNTRIED : OFF;
}

bool tw_transfer_has_ring(void)
{
    if (ring_state == UNTRIED)
        ring_state =
            io_uring_queue_init(TW_BATCH, &ring, IORING_SETUP_SUBMIT_ALL) == 0 ? OPEN : OFF;
    return ring_state == OPEN;
}

static void perform_in_ring(tw_transfer *transfers, size_t count)
{
    int queued = 0;
    for (tw_transfer *t = transfers; t < transfers + count; t++) {
        if (!t->is_socket)
            continue;
        struct io_uring_sqe *entry = io_uring_get_sqe(&ring);
        if (t->is_send)
            io_uring_prep_send(entry, t->fd, t->data, t->len, flags_of(t));
        else
            io_uring_prep_recv(entry, t->fd, t->data, t->len, flags_of(t));
        io_uring_sqe_set_data(entry, t);
        queued++;
    }

    int submitted = io_uring_submit(&ring);
    for (int reaped = 0; reaped < submitted;) {
        struct io_uring_cqe *completion;
        if (io_uring_wait_cqe(&ring, &completion) < 0)
            continue; /* interrupted, but the kernel still uses our buffers */
        ((tw_transfer *)io_uring_cqe_get_data(completion))->result = completion->res;
        io_uring_cqe_seen(&ring, completion);
        reaped++;
    }
    if (submitted != queued)
        tw_transfer_allow_ring(false);
}
#else
void tw_transfer_allow_ring(bool allowed)
{
    (void)allowed;
}

bool tw_transfer_has_ring(void)
{
    return false;
}

#define perform_in_ring(transfers, count) ((void)0)
#endif

void tw_transfer_all(tw_transfer *transfers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        transfers[i].result = NOT_DONE;
    if (count > 1 && tw_transfer_has_ring())
        perform_in_ring(transfers, count);
    for (size_t i = 0; i < count; i++)
        if (transfers[i].result == NOT_DONE)
            perform(&transfers[i]);
}
