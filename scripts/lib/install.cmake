# What `cmake --install` lays out, and the Debian package that `cpack` makes of it.

# The command looks for its modules in ../share/lua/5.4. LuaRocks moves them there itself.
set(TW_LUA_DIR share/lua/5.4 CACHE STRING "Where the Lua modules go")
set(TW_MODULE_DIR lib/lua/5.4 CACHE STRING "Where the C module for stock Lua goes")
option(TW_INSTALL_SYSTEM_FILES "Install the man page, shell completion and systemd units" ON)

install(TARGETS tidewheel DESTINATION bin)
install(TARGETS module ${optional_modules} DESTINATION ${TW_MODULE_DIR})
install(DIRECTORY lua/tidewheel DESTINATION ${TW_LUA_DIR})
install(FILES src/tidewheel.h DESTINATION include/tidewheel)
install(FILES src/support/slice.h DESTINATION include/tidewheel/support)
# Lua prefers NAME.lua to NAME/init.lua, so a file left by an earlier release would hide a module
# that has since become a folder.
file(GLOB_RECURSE folders CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/lua lua/*/init.lua)
list(TRANSFORM folders REPLACE "/init.lua$" .lua OUTPUT_VARIABLE hiders)
install(CODE "
  get_filename_component(modules \"${TW_LUA_DIR}\" ABSOLUTE BASE_DIR \"\${CMAKE_INSTALL_PREFIX}\")
  foreach(hider ${hiders})
    file(REMOVE \"\$ENV{DESTDIR}\${modules}/\${hider}\")
  endforeach()")
install(DIRECTORY lua/types DESTINATION share/tidewheel)
install(DIRECTORY docs/ DESTINATION share/doc/tidewheel)
install(DIRECTORY conf/ DESTINATION share/doc/tidewheel/examples
        FILES_MATCHING PATTERN *.lua PATTERN *.c PATTERN *.html PATTERN *.mbox
        PATTERN systemd EXCLUDE PATTERN etc EXCLUDE)
install(DIRECTORY conf/etc DESTINATION share/doc/tidewheel/examples)
install(FILES LICENSE DESTINATION share/doc/tidewheel RENAME copyright)

# Files are made here as they are installed, when the command runs and the prefix is known. Each is
# removed first, since root may have made the last one.
set(made ${PROJECT_BINARY_DIR}/made)
file(MAKE_DIRECTORY ${made})

# install_output(NAME FOLDER ARGUMENT...) installs what the command prints.
function(install_output name folder)
  list(JOIN ARGN " " arguments)
  install(CODE "
    file(REMOVE \"${made}/${name}\")
    execute_process(COMMAND \"$<TARGET_FILE:tidewheel>\" ${arguments}
                    OUTPUT_FILE \"${made}/${name}\" RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR \"tidewheel ${arguments} failed\")
    endif()")
  install(FILES ${made}/${name} DESTINATION ${folder})
endfunction()

function(install_unit path)
  get_filename_component(name ${path} NAME)
  install(CODE "
    get_filename_component(command \"\${CMAKE_INSTALL_PREFIX}/bin/tidewheel\" ABSOLUTE)
    file(READ \"${path}\" text)
    string(REPLACE /usr/bin/tidewheel \"\${command}\" text \"\${text}\")
    file(REMOVE \"${made}/${name}\")
    file(WRITE \"${made}/${name}\" \"\${text}\")")
  install(FILES ${made}/${name} DESTINATION lib/systemd/system)
endfunction()

if(TW_INSTALL_SYSTEM_FILES)
  install_output(tidewheel.1 share/man/man1 manual)
  install_output(tidewheel share/bash-completion/completions completion bash)
  install_output(_tidewheel share/zsh/vendor-completions completion zsh)
  install_output(tidewheel.fish share/fish/vendor_completions.d completion fish)
  file(GLOB units CONFIGURE_DEPENDS conf/systemd/*.service conf/systemd/*.socket)
  foreach(unit ${units})
    install_unit(${unit})
  endforeach()
  install(FILES conf/systemd/tidewheel.sysusers DESTINATION lib/sysusers.d RENAME tidewheel.conf)

  # Only the package writes to /etc, since dpkg keeps what an operator has changed there.
  install(DIRECTORY conf/etc/ DESTINATION /etc COMPONENT etc EXCLUDE_FROM_ALL)
  set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} tidewheel ALL /
                                   ${PROJECT_BINARY_DIR} tidewheel etc /)
  file(WRITE ${made}/conffiles "/etc/logrotate.d/tidewheel\n/etc/tidewheel/config.lua\n")
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/conf/systemd/postinst
                                         ${made}/conffiles)
  set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "Tidewheel maintainers <maintainers@example.org>" CACHE STRING
    "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "event server for protocols written in Lua")
set(CPACK_PACKAGE_DESCRIPTION "Serves HTTP, NNTP and your own protocols, with TLS, from Lua 5.4
coroutines on a C reactor. It is also a module for the stock interpreter.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION httpd)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "lua-argparse (>= 0.7)")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "certbot, git, logrotate, lua5.4")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
include(CPack)
