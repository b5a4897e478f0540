# Modules that only specs load. Nothing installs them.
function(spec_module name)
  add_library(tidewheel_${name} MODULE ${ARGN})
  target_include_directories(tidewheel_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(tidewheel_${name} SYSTEM PRIVATE ${LUA_INCLUDE_DIRS})
  target_compile_definitions(tidewheel_${name} PRIVATE _GNU_SOURCE)
  set_target_properties(tidewheel_${name} PROPERTIES PREFIX "" EXCLUDE_FROM_ALL ON
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(spec_modules tidewheel_${name})
endfunction()

add_custom_target(spec_modules)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  spec_module(cage cage.c)
  spec_module(cold cold.c)
  spec_module(inject inject.c)
  # It runs before a sanitizer has started. With tail calls, that still sees who allocates.
  target_compile_options(tidewheel_inject PRIVATE -fno-sanitize=all -O2)
  target_link_options(tidewheel_inject PRIVATE -fno-sanitize=all)
endif()

# The example sees only the headers that are installed, as a user's module does.
set(include ${PROJECT_BINARY_DIR}/include)
configure_file(${PROJECT_SOURCE_DIR}/src/tidewheel.h ${include}/tidewheel/tidewheel.h COPYONLY)
configure_file(${PROJECT_SOURCE_DIR}/src/support/slice.h ${include}/tidewheel/support/slice.h
               COPYONLY)
spec_module(netstring ${PROJECT_SOURCE_DIR}/conf/netstring/netstring.c)
set_target_properties(tidewheel_netstring PROPERTIES OUTPUT_NAME netstring
                      INCLUDE_DIRECTORIES "${include};${LUA_INCLUDE_DIRS}")
