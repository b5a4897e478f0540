cmake_minimum_required(VERSION 3.18)
project(tidewheel VERSION 0.2.0 LANGUAGES C)

option(TW_OPTIONAL "The default of each TW_WITH_<NAME>" ON)
option(TW_PORTABLE "On Linux, use the code that other systems get, in order to test it" OFF)
set(TW_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wshadow)
if(TW_SANITIZE)
  add_compile_options(-O1 -fsanitize=${TW_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TW_SANITIZE})
elseif(NOT DEFINED CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  include(CheckIPOSupported)
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenSSL 3.0 REQUIRED)
pkg_search_module(LUA REQUIRED lua5.4 lua-5.4 lua54)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.c)
list(REMOVE_ITEM sources src/main.c)

add_library(basics INTERFACE)
target_include_directories(basics INTERFACE src)
target_include_directories(basics SYSTEM INTERFACE ${LUA_INCLUDE_DIRS})
target_compile_definitions(basics INTERFACE _GNU_SOURCE TW_VERSION="${PROJECT_VERSION}")
target_compile_definitions(basics INTERFACE $<$<BOOL:${TW_PORTABLE}>:TW_PORTABLE>)
target_link_libraries(basics INTERFACE OpenSSL::SSL Threads::Threads ${CMAKE_DL_LIBS} m)

# The core exports its functions to the optional bindings, and calls them directly itself.
add_library(core OBJECT)
target_link_libraries(core PUBLIC basics)
set_target_properties(core PROPERTIES C_VISIBILITY_PRESET default)

if(APPLE)
  # A module takes Lua's symbols, and the core's, from the program that loads it.
  string(APPEND CMAKE_MODULE_LINKER_FLAGS " -undefined dynamic_lookup")
  # Link-time optimization would otherwise remove the functions that only modules call.
  string(APPEND CMAKE_EXE_LINKER_FLAGS " -Wl,-export_dynamic")
else()
  target_compile_options(basics INTERFACE -fno-plt)
  target_link_options(basics INTERFACE -Wl,--as-needed)
  target_compile_options(core PRIVATE -fno-semantic-interposition)
  # The module stays loaded when Lua closes, since one of its threads may still be running.
  set(module_link_options -Wl,-z,nodelete -Wl,-Bsymbolic)
endif()

include(scripts/lib/optional.cmake)
optional_module(CRYPT libxcrypt "password files" lua/system/crypt.c)
optional_module(EDIT libedit "line editing at the prompt" lua/debug/editor.c)
optional_module(GMIME gmime-3.0 "web archive" lua/mail/mime.c lua/mail/words.c)

optional_module(HIREDIS hiredis "Redis" lua/db/redis.c)
optional_module(POSTGRES libpq>=14 "PostgreSQL" lua/db/postgres.c lua/db/postgres_rows.c)
optional_module(SQLITE sqlite3 "news store" lua/db/sqlite*.c)

optional_module(NGHTTP2 libnghttp2>=1.49 "HTTP/2" lua/http/http2*.c wire/http2/*.c)

optional_module(SIMDJSON simdjson>=3 "JSON" lua/codec/json*.c wire/json/json.cpp)
if(SIMDJSON_FOUND)
  enable_language(CXX)
  set_target_properties(tidewheel_simdjson PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
endif()

optional_module(ZLIB "zlib;libdeflate" "compression" lua/codec/deflate.c lua/codec/zlib.c
                stream/filters/deflate.c support/compress.c)

# These two have no binding. The loop itself uses them, from its first turn.
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  if(NOT TW_PORTABLE)
    find_optional(URING liburing "batched system calls")
  endif()
  # Few have it and none need it, so its absence goes unremarked.
  option(TW_WITH_KQUEUE "Use libkqueue for TIDEWHEEL_IO=kqueue" ${TW_OPTIONAL})
  set(KQUEUE_FOUND FALSE)
  if(TW_WITH_KQUEUE)
    unset(KQUEUE_FOUND)
    pkg_check_modules(KQUEUE QUIET IMPORTED_TARGET libkqueue)
  endif()
endif()
foreach(name URING KQUEUE)
  if(${name}_FOUND)
    target_link_libraries(core PUBLIC PkgConfig::${name})
    target_compile_definitions(core PUBLIC TW_HAVE_${name})
  endif()
endforeach()
target_sources(core PRIVATE ${sources})

# The module takes Lua's symbols from whichever interpreter loads it.
add_library(module MODULE)
target_link_libraries(module PRIVATE core)
set_target_properties(module PROPERTIES OUTPUT_NAME tidewheel PREFIX "")
target_link_options(module PRIVATE ${module_link_options})

# The command prefers the static interpreter, which is the faster one, and exports it to C modules.
list(GET LUA_LIBRARIES 0 lua_name)
find_library(LUA_LIBRARY NAMES lib${lua_name}.a ${lua_name} HINTS ${LUA_LIBRARY_DIRS})
add_executable(tidewheel src/main.c)
target_link_libraries(tidewheel PRIVATE core ${LUA_LIBRARY} m ${CMAKE_DL_LIBS})
set_target_properties(tidewheel PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(tidewheel module ${optional_modules})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/lua ${PROJECT_BINARY_DIR}/lua SYMBOLIC)

include(scripts/lib/install.cmake)
if(EXISTS ${PROJECT_SOURCE_DIR}/spec/faults)
  add_subdirectory(spec/faults)
endif()
