/* Decoding never raises, and whatever it gives comes back equal from another round. */
#include "binding.h"

int luaopen_tidewheel_core_plain(lua_State *L);

/*
 * Keys that are tables cannot be paired up, so they are only counted. Shared tables can nest
 * deeper when they are met in another order, which is the one reason to refuse them.
 */
static const char CHECK[] =
    "local function same(a, b, seen)\n"
    "  if type(a) ~= 'table' then\n"
    "    return math.type(a) == math.type(b) and (a == b or a ~= a and b ~= b)\n"
    "  end\n"
    "  if seen[a] then return seen[a] == b end\n"
    "  seen[a] = b\n"
    "  local surplus = 0\n"
    "  for _ in pairs(b) do surplus = surplus + 1 end\n"
    "  for key, value in pairs(a) do\n"
    "    if type(key) ~= 'table' and not same(value, b[key], seen) then return false end\n"
    "    surplus = surplus - 1\n"
    "  end\n"
    "  return surplus == 0 and getmetatable(a) == getmetatable(b)\n"
    "end\n"
    "function check(bytes)\n"
    "  local first = table.pack(plain.decode(bytes))\n"
    "  if not first[1] then return end\n"
    "  local ok, again = pcall(plain.encode, table.unpack(first, 2, first.n))\n"
    "  if not ok then return assert(again:find 'nested', again) end\n"
    "  assert(same(first, table.pack(plain.decode(again)), {}))\n"
    "end\n";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return check_in_lua((luaL_Reg){"plain", luaopen_tidewheel_core_plain}, CHECK, data, size);
}
