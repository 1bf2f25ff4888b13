cmake_minimum_required(VERSION 3.25)
project(rdv VERSION 0.3.0 DESCRIPTION "A rendezvous server for MPI" LANGUAGES C CXX)

option(RDV_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(RDV_STATIC_GRPC "Link the static gRPC, Abseil and protobuf, where they lie beside the shared ones" OFF)
option(RDV_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# The library finds `rdv` in ../bin, so the build tree has the shape of an installed prefix.
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Folder for libraries, below the prefix")
include(GNUInstallDirs)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# Dependencies outside the system's folders, such as conda-forge's, are found after installing too.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# Most of a file's compile time goes into protobuf's and the standard headers, so a target's files are
# compiled many at a time. Names that are private to a file must therefore differ within a target.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile several source files as one")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 32)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)

# What every target of the project links: headers by their path from the top, warnings, the version.
add_library(rdv_settings INTERFACE)
target_include_directories(rdv_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(rdv_settings INTERFACE RDV_VERSION="${PROJECT_VERSION}")
target_compile_options(rdv_settings INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-missing-field-initializers
  $<$<BOOL:${RDV_WERROR}>:-Werror>
  # GCC 12 reports overlaps inside std::string that are not there (GCC bug 105329).
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)

add_subdirectory(support)
add_subdirectory(batch)
add_subdirectory(host)
add_subdirectory(proto)
add_subdirectory(ompi)
add_subdirectory(status)
add_subdirectory(transport)
add_subdirectory(server)
add_subdirectory(supervisor)
add_subdirectory(agent)
add_subdirectory(launcher)
add_subdirectory(cli)
add_subdirectory(client-lib)
add_subdirectory(deploy)

if(RDV_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
