/* The fields cover a header exactly, and each value is one trimmed line. */
#include "fuzz.h"
#include "wire/mail/header.h"

static void check_value(tw_mail_field field)
{
    char *value = room_for((size_t)(field.end - field.start));
    size_t len = tw_mail_unfold(field, value);
    for (size_t i = 0; i < len; i++)
        assert(value[i] != '\0' && !strchr("\t\r\n", value[i]));
    assert(len == 0 || (value[0] != ' ' && value[len - 1] != ' '));
    free(value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    size_t body, len = tw_mail_split(text, size, &body);
    assert(len <= body && body <= size && body - len <= 2);
    assert(!memmem(text, len, "\n\n", 2) && !memmem(text, len, "\n\r\n", 3));

    char *head = copy_of((tw_slice){text, len});
    assert(!tw_mail_is_news_id(head, len) || memchr(head, '@', len));
    for (const char *at = head, *end = head + len; at < end;) {
        tw_mail_field field = tw_mail_field_at(at, end);
        assert(field.start == at && field.end > at && field.end <= end);
        if (tw_mail_name_length(field) > 0)
            check_value(field);
        assert(!tw_mail_is_tidy(field, tw_mail_name_length(field)) || *at != ':');
        at = field.end;
    }
    free(head);
    return 0;
}
