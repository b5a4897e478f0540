/* Wildmats (RFC 3977 section 4), with INN's [sets] and \escapes.
 * Matching takes at most time in proportion to the pattern's length times the text's. */
#ifndef TW_WIRE_MAIL_WILDMAT_H
#define TW_WIRE_MAIL_WILDMAT_H

#include "support/slice.h"

typedef enum tw_wildmat_verdict {
    TW_WILDMAT_NO,
    TW_WILDMAT_YES,
    TW_WILDMAT_UNDECIDED
} tw_wildmat_verdict;

/* A list of patterns with commas and `!`: the last one that matches decides. */
bool tw_wildmat_match(const char *wildmat, size_t wildmat_len, const char *text, size_t len);

/*
 * Works on one pattern, in which `,` and `!` are ordinary, for a time that does not depend on the
 * text's length. If that leaves it undecided, both are cut down to what the next step needs.
 */
tw_wildmat_verdict tw_wildmat_step(tw_slice *pattern, tw_slice *text);

/* False for an empty pattern, an unclosed set or a dangling backslash. */
bool tw_wildmat_is_valid(const char *wildmat, size_t len);

#endif
