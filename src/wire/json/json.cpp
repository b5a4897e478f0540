/*
 * The project's only C++: simdjson and std::to_chars behind a C interface. Nothing here throws or
 * calls Lua, so neither kind of error crosses the other's frames.
 *
 * It uses simdjson's On Demand parser, which can stop between values, tell where it is, and read
 * an integer of over 64 bits as a float. The DOM parser can do none of these.
 */
#include "wire/json/json.h"

extern "C" {
#include "support/decimal.h"
#include "support/utf8.h"
}

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <simdjson.h>

namespace ondemand = simdjson::ondemand;

#define QUOTED(text) #text
#define TEXT_OF(macro) QUOTED(macro)

/* An open array or object. */
struct level {
    bool is_array, is_new;
    ondemand::array_iterator item, last_item;
    ondemand::object_iterator field, last_field;
    tw_json_token *opener; /* counts its members */
};

struct tw_json_reader {
    ondemand::parser parser;
    ondemand::document document;

    /* The text is copied between brackets. simdjson needs padding after it in any case, and would
     * want other calls for a value that is the whole document. levels[0] is that outer array. */
    std::unique_ptr<char[]> copy;
    size_t capacity = 0;
    const char *text, *end;
    level levels[TW_JSON_MAX_DEPTH + 1];
    int depth;
    tw_json_token uncounted{}; /* stands in for an opener that an earlier read gave */

    const char *at; /* the first token that is not known to be right */
    const char *problem;
    bool is_over;
};

static bool fail(tw_json_reader *r, const char *at, const char *problem)
{
    r->at = at;
    r->problem = at < r->end ? problem : "unexpected end of input";
    r->is_over = true;
    return false;
}

static const char *find_control_in_string(const char *at, const char *end)
{
    for (bool in_string = false; at < end; at++) {
        if (in_string && (unsigned char)*at < ' ')
            return at;
        in_string ^= *at == '"';
        at += *at == '\\' && (at[1] == '"' || at[1] == '\\');
    }
    return end;
}

/* simdjson finds these faults while it indexes the text, and does not say where. */
static void fail_to_index(tw_json_reader *r)
{
    const char *at = r->text + tw_utf8_span(r->text, size_t(r->end - r->text));
    if (at < r->end)
        fail(r, at, "invalid UTF-8");
    else
        fail(r, find_control_in_string(r->text, r->end), "unescaped control character");
}

static bool open_array(level *open, ondemand::array array)
{
    open->is_array = open->is_new = true;
    return !array.begin().get(open->item) && !array.end().get(open->last_item);
}

static bool open_object(level *open, ondemand::object object)
{
    open->is_array = false;
    open->is_new = true;
    return !object.begin().get(open->field) && !object.end().get(open->last_field);
}

static bool read_opener(tw_json_reader *r, ondemand::value &value, tw_json_token *token)
{
    if (r->depth == TW_JSON_MAX_DEPTH)
        return fail(r, r->at, "nested over " TEXT_OF(TW_JSON_MAX_DEPTH) " deep");
    level *open = &r->levels[++r->depth];
    open->opener = token;
    token->size = 0;
    ondemand::array array;
    ondemand::object object;
    if (token->kind == TW_JSON_ARRAY)
        return !value.get(array) && open_array(open, array);
    return !value.get(object) && open_object(open, object);
}

/* simdjson 3.0 gives wrong values for floats of over 19 digits, so the C library reads those. */
static bool is_long(std::string_view number)
{
    enum { MAX_DIGITS = 19 };
    return number.size() > MAX_DIGITS &&
           strspn(number.data() + (number[0] == '-'), ".0123456789") > MAX_DIGITS;
}

/* As in Lua source, an integer too large for 64 bits becomes a float. */
static bool read_number(tw_json_reader *r, ondemand::value &value, tw_json_token *token)
{
    std::string_view raw = value.raw_json_token();
    ondemand::number number;
    bool is_read = !value.get_number().get(number);
    token->kind = is_read && number.is_int64() ? TW_JSON_INTEGER : TW_JSON_FLOAT;
    if (token->kind == TW_JSON_INTEGER) {
        token->integer = number.get_int64();
        return true;
    }
    token->number = is_read && !is_long(raw) ? number.as_double() : tw_decimal_to_float(raw.data());
    if (std::isinf(token->number))
        return fail(r, r->at, "number out of range");
    return is_read || !value.get_double().error() || fail(r, r->at, "malformed number");
}

static bool read_string(tw_json_reader *r, simdjson::simdjson_result<std::string_view> found,
                        tw_json_token *token)
{
    std::string_view string;
    if (std::move(found).get(string))
        return fail(r, r->at, "a string has an unknown escape or an unpaired surrogate");
    token->text = string.data();
    token->size = uint32_t(string.size());
    return true;
}

static bool read_token(tw_json_reader *r, ondemand::value &value, tw_json_token *token)
{
    bool is_null;
    switch (*r->at) {
    case '[':
    case '{':
        token->kind = *r->at == '[' ? TW_JSON_ARRAY : TW_JSON_OBJECT;
        return read_opener(r, value, token);
    case '"':
        token->kind = TW_JSON_STRING;
        return read_string(r, value.get_string(), token);
    case 't':
    case 'f':
        token->kind = TW_JSON_BOOLEAN;
        return !value.get(token->boolean);
    case 'n':
        token->kind = TW_JSON_NULL;
        return !value.is_null().get(is_null) && is_null;
    case '-':
    case '0' ... '9':
        return read_number(r, value, token);
    default:
        return false;
    }
}

/* Reads a value, or the bracket that opens one. */
static void read_value(tw_json_reader *r, ondemand::value &value, tw_json_token *token)
{
    std::string_view raw = value.raw_json_token(); /* with the white space after it */
    r->at = raw.data();
    if (read_token(r, value, token))
        r->at += raw.size();
    else if (!r->problem)
        fail(r, r->at, "I expect a value");
}

/* Moves to the next member of an array or object, and returns whether there is one. */
template <typename iterator> static bool advance(level *open, iterator &member, iterator &last)
{
    if (!open->is_new)
        ++member;
    open->is_new = false;
    return member != last;
}

/* Finds the next value in `open`. That of an object comes with a key, which is added at `next`. */
static bool find_member(tw_json_reader *r, level *open, ondemand::value *value,
                        tw_json_token **next)
{
    if (open->is_array)
        return advance(open, open->item, open->last_item) &&
               (!(*open->item).get(*value) ||
                fail(r, r->at, "after array element, I expect ',' or ']'"));

    bool wants_key = open->is_new || *r->at == ',';
    if (!advance(open, open->field, open->last_field))
        return false;
    ondemand::field field;
    if ((*open->field).get(field))
        return fail(r, r->at,
                    wants_key ? "I expect a key in quotes, then ':'"
                              : "after an object's member, I expect ',' or '}'");
    *value = field.value();
    (*next)->kind = TW_JSON_KEY;
    return read_string(r, field.unescaped_key(), (*next)++);
}

/* Adds the one or two tokens that come next, and returns their end. */
static tw_json_token *step(tw_json_reader *r, tw_json_token *next)
{
    level *open = &r->levels[r->depth];
    ondemand::value value;
    if (find_member(r, open, &value, &next)) {
        open->opener->size++;
        read_value(r, value, next);
    } else if (r->problem) {
        return next;
    } else if (r->depth == 0) {
        fail(r, r->at, "I expect a value");
    } else if (r->document.current_location().get(r->at)) {
        fail(r, r->end, nullptr); /* it was closed by our own last bracket */
    } else {
        next->kind = TW_JSON_CLOSE;
        r->depth--;
    }
    if (r->depth == 0 && !r->problem && r->at != r->end)
        fail(r, r->at, "more text after the value");
    r->is_over |= r->depth == 0;
    return next + 1;
}

size_t tw_json_read(tw_json_reader *r, tw_json_token *tokens, size_t max)
{
    for (int i = 0; i <= r->depth; i++)
        r->levels[i].opener = &r->uncounted;
    tw_json_token *next = tokens;
    while (!r->is_over && next + 2 <= tokens + max)
        next = step(r, next);
    return r->problem ? 0 : size_t(next - tokens);
}

static bool copy_text(tw_json_reader *r, const char *text, size_t len)
{
    size_t need = len + 2 + simdjson::SIMDJSON_PADDING;
    if (need > r->capacity) {
        r->copy.reset(new (std::nothrow) char[need]);
        r->capacity = r->copy ? need : 0;
    }
    if (!r->copy)
        return false;
    r->copy[0] = '[';
    char *end = std::copy_n(text, len, &r->copy[1]);
    *end = ']';
    std::fill_n(end + 1, simdjson::SIMDJSON_PADDING, ' ');
    r->at = r->text = &r->copy[1];
    r->end = end;
    return true;
}

bool tw_json_start(tw_json_reader *r, const char *text, size_t len)
{
    r->depth = 0;
    r->problem = nullptr;
    r->is_over = false;
    if (!copy_text(r, text, len))
        return false;

    ondemand::array outer;
    auto error = r->parser.iterate(r->copy.get(), len + 2, r->capacity).get(r->document);
    if (error == simdjson::CAPACITY)
        fail(r, r->text, "the text is longer than 4 GiB");
    else if (error || r->document.get_array().get(outer) || !open_array(r->levels, outer))
        fail_to_index(r);
    return error != simdjson::MEMALLOC;
}

const char *tw_json_problem(const tw_json_reader *r, size_t *byte)
{
    *byte = size_t(std::min(r->at + 1, r->end) - r->text);
    return r->problem;
}

tw_json_reader *tw_json_reader_new(void)
{
    return new (std::nothrow) tw_json_reader;
}

void tw_json_reader_free(tw_json_reader *r)
{
    delete r;
}

size_t tw_json_write_float(char *text, double value)
{
    if (size_t len = tw_decimal_from_short_float(text, value))
        return len;
    bool is_plain = std::fabs(value) >= 1e-4 && std::fabs(value) < 1e16;
    auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
    char *end = std::to_chars(text, text + TW_DECIMAL_SIZE, value, format).ptr;
    if (is_plain && value == std::trunc(value))
        end = std::copy_n(".0", 2, end);
    return size_t(end - text);
}
