#include "support/decimal.h"

#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Any decimal of DBL_DIG digits is the shortest spelling of the double that is nearest to it. */
#define SHORT_LIMIT 1e15

/* Returns the locale to go back to. Asking for "C" allocates nothing, so it does not fail. */
static locale_t use_c_locale(void)
{
    static _Thread_local locale_t c_locale;
    if (!c_locale)
        c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return uselocale(c_locale);
}

/* Writes `digits` with a point before the last `places` of them, if any. */
static inline size_t write_digits(char *text, bool negative, uint64_t digits, int places)
{
    char reversed[TW_DECIMAL_SIZE];
    size_t len = 0;
    for (int place = 0; digits > 0 || place <= places; place++, digits /= 10) {
        if (place == places && places > 0)
            reversed[len++] = '.';
        reversed[len++] = (char)('0' + digits % 10);
    }
    if (negative)
        reversed[len++] = '-';
    for (size_t i = 0; i < len; i++)
        text[i] = reversed[len - 1 - i];
    return len;
}

size_t tw_decimal_from_integer(char *text, int64_t value)
{
    return write_digits(text, value < 0, value < 0 ? -(uint64_t)value : (uint64_t)value, 0);
}

static size_t print_float(char *text, double value)
{
    locale_t previous = use_c_locale();
    int len = 0;
    for (int digits = isnormal(value) ? DBL_DIG : 1; digits <= DBL_DECIMAL_DIG; digits++) {
        len = snprintf(text, TW_DECIMAL_SIZE, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    uselocale(previous);
    if (!strpbrk(text, ".e")) {
        text[len++] = '.';
        text[len++] = '0';
    }
    return (size_t)len;
}

size_t tw_decimal_from_short_float(char *text, double value)
{
    /* Prices and measurements have few places, and printf takes ten times as long to find that out.
     * Both operands of the division are exact, so it rounds just as a reader of the text will. */
    double size = fabs(value), scale = 10;
    for (int places = 1; places <= 9 && size * scale < SHORT_LIMIT; places++) {
        double digits = rint(size * scale);
        if (digits / scale == size)
            return write_digits(text, signbit(value), (uint64_t)digits, places);
        scale *= 10;
    }
    return 0;
}

size_t tw_decimal_from_float(char *text, double value)
{
    size_t len = tw_decimal_from_short_float(text, value);
    return len > 0 ? len : print_float(text, value);
}

/* As when writing, few digits and no exponent make a division of two exact numbers. */
static bool read_short(const char *text, double *value)
{
    const char *start = text + (text[0] == '-'), *at = start;
    double digits = 0, scale = 1;
    for (; *at >= '0' && *at <= '9' && at - start <= DBL_DIG; at++)
        digits = digits * 10 + (*at - '0');
    if (at == start || *at != '.')
        return false;
    for (at++; *at >= '0' && *at <= '9' && at - start <= DBL_DIG; at++) {
        digits = digits * 10 + (*at - '0');
        scale *= 10;
    }
    *value = start == text ? digits / scale : -(digits / scale);
    return (*at < '0' || *at > '9') && *at != 'e' && *at != 'E';
}

double tw_decimal_to_float(const char *text)
{
    double value;
    if (read_short(text, &value))
        return value;
    locale_t previous = use_c_locale();
    value = strtod(text, NULL);
    uselocale(previous);
    return value;
}
