/* A list of one pattern matches as that pattern, and a plain pattern as fnmatch has it. */
#include "wire/wildmat.h"
#include "fuzz.h"

#include <fnmatch.h>

/* Sets, and characters of several bytes, are where the two differ. */
static bool is_plain(tw_slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.data[i] == '[' || text.data[i] == '\0' || text.data[i] & 0x80)
            return false;
    return true;
}

static bool shell_matches(tw_slice pattern, tw_slice text)
{
    char *glob = strndup(pattern.data, pattern.len), *name = strndup(text.data, text.len);
    assert(glob && name);
    bool matches = fnmatch(glob, name, 0) == 0;
    free(glob);
    free(name);
    return matches;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tw_slice in = {(const char *)data, size};
    size_t step = take_byte(&in), len = arrive(in, 0, step);
    char *pattern = copy_of((tw_slice){in.data, len});
    tw_slice text = tw_slice_from(in, len);

    bool as_list = tw_wildmat_match(pattern, len, text.data, text.len);
    bool as_one = tw_wildmat_match_one(pattern, len, text.data, text.len);
    if (tw_wildmat_is_valid(pattern, len) && !memchr(pattern, ',', len))
        assert(as_list == (as_one && pattern[0] != '!'));
    if (is_plain(in))
        assert(as_one == shell_matches((tw_slice){pattern, len}, text));
    free(pattern);
    return 0;
}
