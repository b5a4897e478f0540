#include "stream/tap.h"

#include <string.h>

enum { MAX_KEPT = 16 * 1024, MAX_WAITING = 128 * 1024 };

static tw_link taps = TW_LIST(taps);

void tw_tap_start(tw_tap *tap, tw_stream *s)
{
    tap->stream = s;
    tw_list_append(&taps, &tap->link);
    s->taps_input = s->taps_output = true;
}

void tw_tap_stop(tw_tap *tap)
{
    if (!tw_linked(&tap->link))
        return;
    tw_unlink(&tap->link);
    tw_buf_clear(&tap->records);
    bool others = false;
    tw_list_each (link, &taps)
        others |= TW_CONTAINER(link, tw_tap, link)->stream == tap->stream;
    tap->stream->taps_input = tap->stream->taps_output = others;
}

static void keep(tw_tap *tap, tw_tap_record record, const char *bytes)
{
    size_t size = sizeof record + record.kept;
    bool fits = !tap->dropped && tw_buf_len(&tap->records) + size <= MAX_WAITING;
    char *room = fits ? tw_buf_reserve(&tap->records, size) : NULL;
    if (!room) {
        tap->dropped += record.len;
        return;
    }
    memcpy(room, &record, sizeof record);
    memcpy(room + sizeof record, bytes, record.kept);
    tw_buf_commit(&tap->records, size);
}

void tw_tap_note(const tw_stream *s, bool outgoing, tw_slice start, size_t len)
{
    size_t kept = start.len < len ? start.len : len;
    tw_tap_record record = {len, kept < MAX_KEPT ? kept : MAX_KEPT, outgoing};
    tw_list_each (link, &taps) {
        tw_tap *tap = TW_CONTAINER(link, tw_tap, link);
        if (tap->stream == s && len > 0)
            keep(tap, record, start.data);
    }
}
