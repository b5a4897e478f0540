/* Search's words hold nothing that an engine could take for syntax, and are found in their text. */
#include "binding.h"

int luaopen_tidewheel_core_words(lua_State *L);

static const char CHECK[] = "function check(text)\n"
                            "  local all = words.of(text)\n"
                            "  assert(utf8.len(all) and not all:find '[^%l%d \\128-\\255]')\n"
                            "  for word in all:gmatch '[^ ]* ' do\n"
                            "    local first, last = words.find(text, 1, word)\n"
                            "    assert(word ~= ' ' and first <= last and last <= #text)\n"
                            "  end\n"
                            "  words.find(text, #text // 2 + 1, text:sub(1, 3), all, '')\n"
                            "end";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return check_in_lua((luaL_Reg){"words", luaopen_tidewheel_core_words}, CHECK, data, size);
}
