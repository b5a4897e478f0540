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
spec_module(cage cage.c)
spec_module(cold cold.c)
spec_module(inject inject.c)
# It runs before a sanitizer has started. With tail calls, that still sees who allocates.
target_compile_options(tidewheel_inject PRIVATE -fno-sanitize=all -O2)
target_link_options(tidewheel_inject PRIVATE -fno-sanitize=all)
