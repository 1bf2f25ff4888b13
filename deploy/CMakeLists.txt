# The manual, man pages, completion and the .deb.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples ${CMAKE_CURRENT_SOURCE_DIR}
  TYPE DOC USE_SOURCE_PERMISSIONS
  PATTERN CMakeLists.txt EXCLUDE PATTERN packaging EXCLUDE PATTERN __pycache__ EXCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC OPTIONAL)
install(FILES ${PROJECT_SOURCE_DIR}/proto/rdv/v1/rdv.proto DESTINATION ${CMAKE_INSTALL_DOCDIR}/proto/rdv/v1)
install(FILES systemd/rdv-server.service DESTINATION ${CMAKE_INSTALL_DATADIR}/systemd/user)
install(FILES packaging/modulefile DESTINATION ${CMAKE_INSTALL_DATADIR}/rdv/modulefiles/rdv RENAME ${PROJECT_VERSION})

foreach(program rdv rdv-server)
  install(FILES packaging/completion.bash
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME ${program})
endforeach()

if(NOT CMAKE_CROSSCOMPILING)
  set(pages ${CMAKE_CURRENT_BINARY_DIR}/man1)
  add_custom_command(
    OUTPUT ${pages}/rdv.1
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${pages}
    COMMAND rdv-server --man-pages ${pages}
    COMMAND rdv --man-pages ${pages}
    DEPENDS rdv rdv-server
    COMMENT "Having the programs write their man pages"
    VERBATIM)
  add_custom_target(rdv_manuals ALL DEPENDS ${pages}/rdv.1)
  install(DIRECTORY ${pages} TYPE MAN)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The rdv maintainers" CACHE STRING "The .deb's Maintainer field")
  set(CPACK_PACKAGE_DESCRIPTION
    "Batch jobs that were submitted one by one become one MPI communicator,\nwithout ssh or a shared launcher.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "mpi-default-bin, mpi-default-dev, python3-mpi4py")
  include(CPack)
endif()
