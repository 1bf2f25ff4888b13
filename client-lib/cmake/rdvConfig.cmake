# find_package(rdv) gives the target rdv::rdvclient, and rdv_FORTRAN_MODULE, a source file to compile with the program.
if(NOT TARGET rdv::rdvclient)
  include("${CMAKE_CURRENT_LIST_DIR}/rdvTargets.cmake")
  # A plain MPI program calls nothing in the library, and needs it all the same.
  target_link_options(rdv::rdvclient INTERFACE
    "LINKER:--push-state,--no-as-needed" "$<TARGET_LINKER_FILE:rdv::rdvclient>" "LINKER:--pop-state")
endif()

get_target_property(rdv_INCLUDE_DIR rdv::rdvclient INTERFACE_INCLUDE_DIRECTORIES)
set(rdv_FORTRAN_MODULE "${rdv_INCLUDE_DIR}/rdv/rdv.f90")
