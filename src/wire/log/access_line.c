#include "wire/log/access_line.h"

#include "platform/libc.h"
#include "support/decimal.h"
#include "wire/log/printable.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <time.h>

static char *put(char *out, tw_slice text)
{
    return mempcpy(out, text.data, text.len);
}

static char *put_three_digits(char *out, unsigned value)
{
    *out++ = (char)('0' + value / 100);
    *out++ = (char)('0' + value / 10 % 10);
    *out++ = (char)('0' + value % 10);
    return out;
}

/* Most of a line's numbers are small. */
static char *put_number(char *out, int64_t value)
{
    if (value >= 1000)
        return out + tw_decimal_from_integer(out, value);
    if (value >= 100)
        return put_three_digits(out, (unsigned)value);
    if (value >= 10)
        *out++ = (char)('0' + value / 10);
    *out++ = (char)('0' + value % 10);
    return out;
}

static char *put_thousandths(char *out, int64_t value)
{
    return put_three_digits(put(put_number(out, value / 1000), TW_SLICE(".")), value % 1000);
}

static char *put_text(char *out, tw_slice text, tw_setting setting)
{
    if (text.len > TW_ACCESS_FIELD)
        text.len = TW_ACCESS_FIELD;
    return text.len > 0 ? tw_printable(out, text, setting) : put(out, TW_SLICE("-"));
}

/* inet_ntop goes through printf, which would cost more than the rest of the line. */
static char *put_host(char *out, const tw_peer *peer)
{
    if (peer->family != AF_INET)
        return inet_ntop(peer->family, peer->host, out, INET6_ADDRSTRLEN)
                   ? out + strlen(out)
                   : put(out, TW_SLICE("unix:"));
    for (int i = 0; i < 4; i++) {
        out = put_number(out, peer->host[i]);
        *out++ = '.';
    }
    return out - 1;
}

/* strftime would follow the locale. */
static char *put_time(char *out, bool json)
{
    static char common[64], iso[80];
    static time_t made;
    time_t now = time(NULL);
    struct tm t;
    if (now != made && gmtime_r(&now, &t)) {
        made = now;
        snprintf(common, sizeof common, "%02d/%.3s/%d:%02d:%02d:%02d +0000", t.tm_mday,
                 &"JanFebMarAprMayJunJulAugSepOctNovDec"[(size_t)t.tm_mon * 3], t.tm_year + 1900,
                 t.tm_hour, t.tm_min, t.tm_sec);
        snprintf(iso, sizeof iso, "%d-%02d-%02dT%02d:%02d:%02dZ", t.tm_year + 1900, t.tm_mon + 1,
                 t.tm_mday, t.tm_hour, t.tm_min, t.tm_sec);
    }
    return stpcpy(out, json ? iso : common);
}

static char *put_column(char *out, int64_t value)
{
    *out++ = ' ';
    return value < 0 ? put(out, TW_SLICE("-")) : put_number(out, value);
}

static char *put_quoted(char *out, tw_slice text)
{
    return put(put_text(put(out, TW_SLICE(" \"")), text, TW_IN_QUOTES), TW_SLICE("\""));
}

static char *put_named(char *out, tw_slice label, tw_slice text)
{
    return text.len > 0 ? put_text(put(out, label), text, TW_IN_WORD) : out;
}

static char *put_combined(char *out, const tw_access *e)
{
    out = put_text(put(put_host(out, e->peer), TW_SLICE(" - ")), e->user, TW_IN_WORD);
    out = put(put_time(put(out, TW_SLICE(" [")), false), TW_SLICE("]"));
    out = put_column(put_column(put_quoted(out, e->request), e->status), e->bytes);
    out = put(put_quoted(put_quoted(out, e->referer), e->agent), TW_SLICE(" "));
    out = e->microseconds < 0 ? put(out, TW_SLICE("-"))
                              : put_thousandths(out, e->microseconds / 1000);
    out = put_named(out, TW_SLICE(" host="), e->host);
    out = put_named(out, TW_SLICE(" backend="), e->backend);
    return put_named(out, TW_SLICE(" request_id="), e->id);
}

static char *put_key(char *out, const char *key)
{
    return put(stpcpy(put(out, TW_SLICE(",\"")), key), TW_SLICE("\":"));
}

static char *put_member(char *out, const char *key, tw_slice text)
{
    if (text.len == 0)
        return out;
    return put(put_text(put(put_key(out, key), TW_SLICE("\"")), text, TW_IN_JSON), TW_SLICE("\""));
}

static char *put_json(char *out, const tw_access *e)
{
    out = put_time(put(out, TW_SLICE("{\"time\":\"")), true);
    out = put(put_host(put(out, TW_SLICE("\",\"peer\":\"")), e->peer), TW_SLICE("\""));
    out = put_member(put_member(out, "user", e->user), "request", e->request);
    if (e->status >= 0)
        out = put_number(put_key(out, "status"), e->status);
    if (e->bytes >= 0)
        out = put_number(put_key(out, "bytes"), e->bytes);
    if (e->microseconds >= 0)
        out = put_thousandths(put_key(out, "ms"), e->microseconds);
    out = put_member(put_member(out, "referer", e->referer), "agent", e->agent);
    out = put_member(put_member(out, "host", e->host), "backend", e->backend);
    return put(put_member(out, "request_id", e->id), TW_SLICE("}"));
}

tw_slice tw_access_line(const tw_access *entry, bool json)
{
    enum { TEXTS = 7, THE_REST = 512 };
    static char line[TEXTS * TW_ACCESS_FIELD * TW_PRINTABLE_GROWTH + THE_REST];
    char *end = put(json ? put_json(line, entry) : put_combined(line, entry), TW_SLICE("\n"));
    return (tw_slice){line, (size_t)(end - line)};
}
