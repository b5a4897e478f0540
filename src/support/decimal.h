/* Numbers to and from decimal text, exactly and whatever the locale. */
#ifndef TW_SUPPORT_DECIMAL_H
#define TW_SUPPORT_DECIMAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Room for any text that is written here. None of it is terminated. */
#define TW_DECIMAL_SIZE 32

/* Returns the length written. */
size_t tw_decimal_from_integer(char *text, int64_t value);

/* Writes a finite number, rounded to the fewest digits that read back the same, and always with a
 * point or an exponent. Returns the length written. */
size_t tw_decimal_from_float(char *text, double value);

/* The same, and quick, for a number of at most 15 digits and 9 places. Returns 0 for any other. */
size_t tw_decimal_from_short_float(char *text, double value);

/* Reads a terminated number, as strtod does in the C locale. */
double tw_decimal_to_float(const char *text);

#endif
