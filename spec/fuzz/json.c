/* Decoding never raises, and what it gives comes back equal from another round. */
#include "binding.h"

int luaopen_tidewheel_core_json(lua_State *L);

/* The zeros put the text across two batches of tokens. Lua's own reader checks a lone number. */
static const char CHECK[] =
    "local function same(a, b)\n"
    "  if type(a) ~= 'table' then return math.type(a) == math.type(b) and a == b end\n"
    "  for key, value in pairs(a) do if not same(value, b[key]) then return false end end\n"
    "  for key in pairs(b) do if a[key] == nil then return false end end\n"
    "  return getmetatable(a) == getmetatable(b)\n"
    "end\n"
    "local ZEROS = '[' .. ('0,'):rep(505)\n"
    "function check(text)\n"
    "  assert(json.decode(json.encode_lossy(text)))\n"
    "  local value, problem = json.decode(text)\n"
    "  if value == nil then return assert(tonumber(problem:match '%d+') <= #text) end\n"
    "  assert(same(value, json.decode(json.encode(value))))\n"
    "  text = text:gsub('^\\u{feff}', '')\n"
    "  assert(not math.type(value) or same(value, tonumber(text)))\n"
    "  local list, why = json.decode(ZEROS .. text .. ']')\n"
    "  assert(list and same(value, list[506]) or why:find 'nested')\n"
    "end\n";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return check_in_lua((luaL_Reg){"json", luaopen_tidewheel_core_json}, CHECK, data, size);
}
