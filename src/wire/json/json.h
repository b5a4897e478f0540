/* Reading JSON (RFC 8259) as a run of tokens, and writing its floats. */
#ifndef TW_WIRE_JSON_H
#define TW_WIRE_JSON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The same for reading and writing, so that whatever was decoded can be encoded. */
#define TW_JSON_MAX_DEPTH 100

typedef enum tw_json_kind {
    TW_JSON_NULL,
    TW_JSON_BOOLEAN,
    TW_JSON_INTEGER,
    TW_JSON_FLOAT,
    TW_JSON_STRING,
    TW_JSON_KEY,
    TW_JSON_ARRAY,
    TW_JSON_OBJECT,
    TW_JSON_CLOSE, /* of the innermost array or object */
} tw_json_kind;

typedef struct tw_json_token {
    tw_json_kind kind;
    /* The bytes of a string or key, or as many members of an array or object as this read saw. */
    uint32_t size;
    union {
        bool boolean;
        int64_t integer;
        double number;
        const char *text; /* without escapes; it lasts until the reader starts on another text */
    };
} tw_json_token;

typedef struct tw_json_reader tw_json_reader;

/* Returns NULL when out of memory. A reader keeps the memory that its longest text needed. */
tw_json_reader *tw_json_reader_new(void);
void tw_json_reader_free(tw_json_reader *reader);

/* Starts on a text, which it copies and indexes. Returns false when out of memory. */
bool tw_json_start(tw_json_reader *reader, const char *text, size_t len);

/* Gives up to `max` tokens, where `max` is 2 or more. Returns 0 at the end, or at a problem. */
size_t tw_json_read(tw_json_reader *reader, tw_json_token *tokens, size_t max);

/* NULL, or what is wrong with the text. `byte` is then set to its place, counted from 1. */
const char *tw_json_problem(const tw_json_reader *reader, size_t *byte);

/* Writes a finite number with the fewest digits that read back the same, and always with a point
 * or an exponent. It needs room for TW_DECIMAL_SIZE bytes, and returns how many it wrote. */
size_t tw_json_write_float(char *text, double value);

#ifdef __cplusplus
}
#endif

#endif
