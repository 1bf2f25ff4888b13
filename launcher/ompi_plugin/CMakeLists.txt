add_library(mca_hook_rdv MODULE finalize_hook.c)
add_library(mca_rtc_rdv MODULE nested_mpirun.c)
# Open MPI loads every mca_FRAMEWORK_NAME.so in the folder, so the plug-ins have one to themselves.
foreach(plugin mca_hook_rdv mca_rtc_rdv)
  target_link_libraries(${plugin} PRIVATE rdv_settings ${CMAKE_DL_LIBS})
  set_target_properties(${plugin} PROPERTIES
    PREFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/rdv/openmpi)
  install(TARGETS ${plugin} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/rdv/openmpi)
endforeach()
