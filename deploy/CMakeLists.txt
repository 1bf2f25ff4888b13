# The manual, man pages, completion and the .deb.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples ${CMAKE_CURRENT_SOURCE_DIR}
  TYPE DOC USE_SOURCE_PERMISSIONS
  PATTERN CMakeLists.txt EXCLUDE PATTERN packaging EXCLUDE PATTERN __pycache__ EXCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC OPTIONAL)
install(FILES systemd/rdv-server.service DESTINATION ${CMAKE_INSTALL_DATADIR}/systemd/user)
install(FILES packaging/modulefile DESTINATION ${CMAKE_INSTALL_DATADIR}/rdv/modulefiles/rdv RENAME ${PROJECT_VERSION})

if(NOT CMAKE_CROSSCOMPILING)
  set(completion ${CMAKE_CURRENT_BINARY_DIR}/completion.bash)
  file(GLOB generator packaging/*)
  add_custom_command(
    OUTPUT ${completion}
    COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/packaging/generate.sh
      $<TARGET_FILE_DIR:rdv> ${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_VERSION}
    DEPENDS rdv rdv-server ${generator}
    COMMENT "Making man pages and bash completion from --help"
    VERBATIM)
  add_custom_target(rdv_manuals ALL DEPENDS ${completion})
  install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/man1 TYPE MAN)
  foreach(program rdv rdv-server)
    install(FILES ${completion} DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME ${program})
  endforeach()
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
