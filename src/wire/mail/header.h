/* The header of a mail message or news article (RFC 5322 section 2.2). Lines end in LF or CRLF. */
#ifndef TW_WIRE_MAIL_HEADER_H
#define TW_WIRE_MAIL_HEADER_H

#include <stdbool.h>
#include <stddef.h>

/* A line and its continuations, line ends included. */
typedef struct tw_mail_field {
    const char *start, *end;
} tw_mail_field;

/* The length of the header, without the blank line. Sets `body` to the offset after that line. */
size_t tw_mail_split(const char *text, size_t len, size_t *body);

/* The field that starts at `start`, which is before `end`. */
tw_mail_field tw_mail_field_at(const char *start, const char *end);

/* The length of the field's name; 0 if it does not start with a name and a colon. */
size_t tw_mail_name_length(tw_mail_field field);

/* Whether news servers take it: "Name: value", with no bare CR (RFC 5536 section 2.2). */
bool tw_mail_is_tidy(tw_mail_field field, size_t name_len);

/* Writes the value of a named field as one trimmed line (RFC 3977 section 8.3.2), and returns its
 * length. `out` is as large as the field. */
size_t tw_mail_unfold(tw_mail_field field, char *out);

/* Whether it is a message-id, with its brackets, that RFC 5536 section 3.1.3 allows. */
bool tw_mail_is_news_id(const char *id, size_t len);

#endif
