cmake_minimum_required(VERSION 3.18)
project(tidewheel VERSION 0.1.0 LANGUAGES C)

option(TW_OPTIONAL "The default of each TW_WITH_<NAME>" ON)
set(TW_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wshadow -fno-plt)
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
add_library(core OBJECT)
target_include_directories(core PUBLIC src)
target_include_directories(core SYSTEM PUBLIC ${LUA_INCLUDE_DIRS})
target_compile_definitions(core PUBLIC _GNU_SOURCE TW_VERSION="${PROJECT_VERSION}")
target_link_libraries(core PUBLIC OpenSSL::SSL Threads::Threads ${CMAKE_DL_LIBS} m)

macro(find_optional name package feature)
  option(TW_WITH_${name} "Use ${package} for ${feature}" ${TW_OPTIONAL})
  set(${name}_FOUND FALSE)
  if(TW_WITH_${name})
    unset(${name}_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${package})
  endif()
  if(NOT ${name}_FOUND)
    message(STATUS "Without ${package}: no ${feature}")
  endif()
endmacro()

function(explain_absence package feature)
  foreach(source ${ARGN})
    file(READ ${source} text)
    if(text MATCHES "luaopen_[a-z0-9_]+")
      set(opener ${CMAKE_MATCH_0})
      configure_file(src/lua/runtime/absent.c.in ${opener}.c @ONLY)
      target_sources(core PRIVATE ${PROJECT_BINARY_DIR}/${opener}.c)
    endif()
  endforeach()
endfunction()

# optional_library(NAME PACKAGE FEATURE [SOURCE...]) links PACKAGE and defines TW_HAVE_<NAME>.
# Without the package, or with -DTW_WITH_<NAME>=OFF, the sources are left out, and `require` of a
# binding among them says why.
function(optional_library name package feature)
  find_optional(${name} ${package} ${feature})
  if(${name}_FOUND)
    target_link_libraries(core PUBLIC PkgConfig::${name})
    target_compile_definitions(core PUBLIC TW_HAVE_${name})
  else()
    list(REMOVE_ITEM sources ${ARGN} "")
    set(sources ${sources} PARENT_SCOPE)
    explain_absence(${package} ${feature} ${ARGN})
  endif()
endfunction()

# loadable_module(NAME PACKAGE FEATURE BINDING [SOURCE...]) builds tidewheel_<name>.so. It alone
# links PACKAGE, so that a process loads it only on `require "tidewheel_<name>"`.
function(loadable_module name package feature binding)
  list(REMOVE_ITEM sources ${binding})
  set(sources ${sources} PARENT_SCOPE)
  find_optional(${name} ${package} ${feature})
  if(${name}_FOUND)
    string(TOLOWER tidewheel_${name} target)
    add_library(${target} MODULE ${binding} ${ARGN})
    target_include_directories(${target} PRIVATE src)
    target_include_directories(${target} SYSTEM PRIVATE ${LUA_INCLUDE_DIRS})
    target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
    target_link_libraries(${target} PRIVATE PkgConfig::${name} OpenSSL::SSL m)
    target_link_options(${target} PRIVATE -Wl,-z,nodelete)
    set_target_properties(${target} PROPERTIES PREFIX "")
    set(loadable_modules ${loadable_modules} ${target} PARENT_SCOPE)
  endif()
endfunction()

loadable_module(POSTGRES libpq>=14 "PostgreSQL" src/lua/db/postgres.c src/support/decimal.c
                src/support/utf8.c)
loadable_module(HIREDIS hiredis "Redis" src/lua/db/redis.c src/support/decimal.c)
optional_library(URING liburing "batched system calls")
optional_library(YAJL yajl "JSON" src/lua/codec/json.c src/lua/codec/json_decode.c src/lua/codec/json_encode.c)
optional_library(SQLITE sqlite3 "news store" src/lua/db/sqlite.c src/lua/db/sqlite_nowait.c
  src/lua/db/sqlite_query.c src/lua/db/sqlite_shelf.c src/lua/db/sqlite_snapshot.c)
optional_library(NGHTTP2 libnghttp2>=1.49 "HTTP/2" src/lua/http/http2_session.c src/lua/http/http2_stream.c
                 src/wire/http2/session.c src/wire/http2/guard.c src/wire/http2/head.c
                 src/wire/http2/memory.c)
optional_library(ZLIB zlib "compression" src/lua/codec/gzip.c src/lua/codec/deflate.c src/stream/deflate.c
                 src/lua/codec/zlib.c src/lua/codec/message_deflate.c)
optional_library(EDIT libedit "line editing at the prompt" src/lua/debug/editor.c)
optional_library(CRYPT libxcrypt "password files" src/lua/system/crypt.c)
optional_library(GMIME gmime-3.0 "web archive" src/lua/mail/mime.c)

# GMime and libedit are opened on first use, and must not be loaded for being named here.
target_link_options(core PUBLIC -Wl,--as-needed)
target_sources(core PRIVATE ${sources})

# The module takes Lua's symbols from whichever interpreter loads it.
add_library(module MODULE)
target_link_libraries(module PRIVATE core)
set_target_properties(module PROPERTIES OUTPUT_NAME tidewheel PREFIX "")
# It stays loaded when Lua closes, since one of its threads may still be running.
target_link_options(module PRIVATE -Wl,-z,nodelete)

# The command prefers the static interpreter, which is the faster one, and exports it to C modules.
list(GET LUA_LIBRARIES 0 lua_name)
find_library(LUA_LIBRARY NAMES lib${lua_name}.a ${lua_name} HINTS ${LUA_LIBRARY_DIRS})
add_executable(tidewheel src/main.c)
target_link_libraries(tidewheel PRIVATE core ${LUA_LIBRARY} m ${CMAKE_DL_LIBS})
set_target_properties(tidewheel PROPERTIES ENABLE_EXPORTS ON)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/lua ${PROJECT_BINARY_DIR}/lua SYMBOLIC)

# The command starts sooner with these, and works without them.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/lua lua/tidewheel/*.lua)
list(TRANSFORM modules PREPEND ${PROJECT_SOURCE_DIR}/lua/ OUTPUT_VARIABLE module_files)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/compiled)
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(OUTPUT compiled.stamp DEPENDS ${module_files} COMMENT ""
                     COMMAND tidewheel run ${PROJECT_SOURCE_DIR}/scripts/lib/compile.lua lua
                             compiled ${modules}
                     COMMAND ${CMAKE_COMMAND} -E touch compiled.stamp)
  add_custom_target(compiled_modules ALL DEPENDS compiled.stamp)
endif()

include(scripts/lib/install.cmake)
if(EXISTS ${PROJECT_SOURCE_DIR}/spec/faults)
  add_subdirectory(spec/faults)
endif()
