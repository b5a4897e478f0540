/* Strict UTF-8 (RFC 3629): no overlong forms, no surrogates, nothing above U+10FFFF. */
#ifndef TW_SUPPORT_UTF8_H
#define TW_SUPPORT_UTF8_H

#include <stddef.h>

/* The length of the longest valid prefix of `text`, which is `len` if all of it is valid. */
size_t tw_utf8_span(const char *text, size_t len);

#endif
