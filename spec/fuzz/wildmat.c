/* A list of one pattern matches as that pattern, and a plain pattern as fnmatch has it. */
#include "wire/mail/wildmat.h"
#include "fuzz.h"

#include <fnmatch.h>

static bool match_one(tw_slice pattern, tw_slice text)
{
    tw_wildmat_verdict verdict;
    for (size_t before = text.len;
         (verdict = tw_wildmat_step(&pattern, &text)) == TW_WILDMAT_UNDECIDED; before = text.len)
        assert(text.len < before);
    return verdict == TW_WILDMAT_YES;
}

/* With so few letters, near matches are common. fnmatch reads sets another way. */
static char *respell(tw_slice text, const char *letters)
{
    char *spelled = room_for(text.len + 1);
    for (size_t i = 0; i < text.len; i++)
        spelled[i] = letters[(uint8_t)text.data[i] % strlen(letters)];
    spelled[text.len] = '\0';
    return spelled;
}

static void compare_with_fnmatch(tw_slice pattern, tw_slice text)
{
    char *glob = respell(pattern, "aab**?\\"), *name = respell(text, "aab*");
    bool matches = match_one((tw_slice){glob, pattern.len}, (tw_slice){name, text.len});
    assert(matches == (fnmatch(glob, name, 0) == 0));
    free(glob);
    free(name);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tw_slice in = {(const char *)data, size};
    size_t step = take_byte(&in), len = arrive(in, 0, step);
    char *pattern = copy_of((tw_slice){in.data, len});
    tw_slice text = tw_slice_from(in, len);

    bool as_list = tw_wildmat_match(pattern, len, text.data, text.len);
    bool as_one = match_one((tw_slice){pattern, len}, text);
    if (tw_wildmat_is_valid(pattern, len) && !memchr(pattern, ',', len))
        assert(as_list == (as_one && pattern[0] != '!'));
    compare_with_fnmatch((tw_slice){pattern, len}, text);
    free(pattern);
    return 0;
}
