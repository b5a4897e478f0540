# Optional libraries. src/lua/runtime/optional.h says how their bindings are loaded.

# find_optional(NAME PACKAGES FEATURE) sets <NAME>_FOUND, unless -DTW_WITH_<NAME>=OFF.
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

# optional_module(NAME PACKAGES FEATURE SOURCE...) takes the sources, which may be patterns under
# src/, out of the core and builds them as tidewheel_<name>-<version>.so. The version is in the name
# so that a process that outlives an upgrade cannot load a binding made for another core.
function(optional_module name package feature)
  list(TRANSFORM ARGN PREPEND src/)
  file(GLOB own CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${ARGN})
  list(REMOVE_ITEM sources ${own})
  find_optional(${name} "${package}" ${feature})
  set(file "")
  if(${name}_FOUND)
    string(TOLOWER tidewheel_${name} target)
    set(file ${target}-${PROJECT_VERSION}.so)
    add_library(${target} MODULE ${own})
    target_link_libraries(${target} PRIVATE basics PkgConfig::${name})
    set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX -${PROJECT_VERSION}.so)
    set(optional_modules ${optional_modules} ${target} PARENT_SCOPE)
  endif()

  list(JOIN package " and " packages)
  foreach(source ${own})
    file(READ ${source} text)
    if(text MATCHES "luaopen_[a-z0-9_]+")
      set(opener ${CMAKE_MATCH_0})
      configure_file(src/lua/runtime/optional.c.in ${opener}.c @ONLY)
      list(APPEND sources ${PROJECT_BINARY_DIR}/${opener}.c)
    endif()
  endforeach()
  set(sources ${sources} PARENT_SCOPE)
endfunction()
