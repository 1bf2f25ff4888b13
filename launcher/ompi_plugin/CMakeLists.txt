# Open MPI loads every mca_FRAMEWORK_NAME.so in the folder, so the plug-in has one to itself.
add_library(mca_hook_rdv MODULE finalize_hook.c)
target_link_libraries(mca_hook_rdv PRIVATE rdv_settings ${CMAKE_DL_LIBS})
set_target_properties(mca_hook_rdv PROPERTIES
  PREFIX ""
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/rdv/openmpi)
install(TARGETS mca_hook_rdv LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/rdv/openmpi)
