find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Boost REQUIRED CONFIG)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)
if(DEFINED SPDLOG_FMT_EXTERNAL AND NOT SPDLOG_FMT_EXTERNAL AND NOT SPDLOG_FMT_EXTERNAL_HO)
  message(FATAL_ERROR "The spdlog ${spdlog_VERSION} in ${spdlog_DIR} brings a copy of fmt that clashes with the one "
    "installed. Use one built with SPDLOG_FMT_EXTERNAL, as Debian's is, and conda-forge's 'spdlog>=1.14'.")
endif()
find_package(SQLite3 REQUIRED)
if(NOT TARGET SQLite3::SQLite3) # The name that newer CMakes ask for.
  add_library(SQLite3::SQLite3 ALIAS SQLite::SQLite3)
endif()
find_package(ZLIB REQUIRED)
pkg_check_modules(pmix REQUIRED IMPORTED_TARGET pmix)
# A linker with a root of its own, such as conda-forge's, cannot see what the system's PMIx depends on.
set_property(TARGET PkgConfig::pmix APPEND PROPERTY INTERFACE_LINK_OPTIONS LINKER:--allow-shlib-undefined)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

# Newer protobufs need their own package file, which Debian's lacks.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)

# The oldest versions that rdv has been built with. Each package has its own idea of which versions stand in for the
# one that find_package asks for, and its own message, so they are compared here.
set(too_old "")
macro(rdv_require name found least)
  if("${found}" VERSION_LESS ${least})
    string(APPEND too_old "\n  rdv needs ${name} ${least} or later, and found ${found}")
  endif()
endmacro()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  rdv_require(GCC "${CMAKE_CXX_COMPILER_VERSION}" 12)
endif()
rdv_require(Boost "${Boost_VERSION}" 1.74)
rdv_require(CLI11 "${CLI11_VERSION}" 2.1)
rdv_require(fmt "${fmt_VERSION}" 9)
rdv_require(gRPC "${gRPC_VERSION}" 1.51)
rdv_require(hwloc "${hwloc_VERSION}" 2.1)
rdv_require(nlohmann/json "${nlohmann_json_VERSION}" 3.11)
rdv_require(OpenSSL "${OPENSSL_VERSION}" 3)
rdv_require(PMIx "${pmix_VERSION}" 4.2)
rdv_require(protobuf "${Protobuf_VERSION}" 3.21)
rdv_require(spdlog "${spdlog_VERSION}" 1.10)
rdv_require(SQLite "${SQLite3_VERSION}" 3.40)
rdv_require(Zstandard "${zstd_VERSION}" 1.5)
if(too_old)
  message(FATAL_ERROR "Some dependencies are too old:${too_old}\n"
    "Name newer ones in CMAKE_PREFIX_PATH, or use scripts/tarball, which fetches its own; see docs/install.md.")
endif()

# Compiles PROTO, a path below the current folder, into TARGET. IMPORTS are further folders to search.
function(rdv_add_proto target proto)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "IMPORTS")
  set(out ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${out})
  string(REGEX REPLACE "\\.proto$" ".pb" stem ${out}/${proto})
  list(TRANSFORM arg_IMPORTS PREPEND -I)
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} ${arg_IMPORTS} --cpp_out=${out} ${proto}
    DEPENDS ${proto})
  add_library(${target} STATIC ${stem}.cc ${stem}.h)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  target_include_directories(${target} SYSTEM PUBLIC ${out})
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
endfunction()
