/* Wildmats (RFC 3977 section 4), with INN's [sets] and \escapes.
 * Matching takes at most time in proportion to the pattern's length times the text's. */
#ifndef TW_WIRE_WILDMAT_H
#define TW_WIRE_WILDMAT_H

#include <stdbool.h>
#include <stddef.h>

/* A list of patterns with commas and `!`: the last one that matches decides. */
bool tw_wildmat_match(const char *wildmat, size_t wildmat_len, const char *text, size_t len);

/* One pattern, in which `,` and `!` are ordinary. */
bool tw_wildmat_match_one(const char *pattern, size_t pattern_len, const char *text, size_t len);

/* False for an empty pattern, an unclosed set or a dangling backslash. */
bool tw_wildmat_is_valid(const char *wildmat, size_t len);

#endif
