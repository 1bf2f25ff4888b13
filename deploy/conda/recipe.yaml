# A conda package of this checkout, for rattler-build; docs/install.md says how to use it.
package:
  name: rdv
  version: 0.3.0

source:
  path: ../..

build:
  number: 0
  script:
    - mkdir pmix-headers && cp $BUILD_PREFIX/include/pmix*.h pmix-headers
    - "printf 'Name: pmix\\nDescription: PMIx\\nVersion: 5.0\\nCflags: -I%s\\nLibs: -L%s -lpmix\\n' $PWD/pmix-headers $PREFIX/lib >pmix-headers/pmix.pc"
    - export PKG_CONFIG_PATH=$PWD/pmix-headers:$PREFIX/lib/pkgconfig:$PREFIX/share/pkgconfig
    - cmake -S . -B build-conda -G Ninja $CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=$PREFIX -DRDV_BUILD_TESTS=OFF
    - cmake --build build-conda --parallel $CPU_COUNT
    - cmake --install build-conda

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - cmake >=3.25
    - libprotobuf
    - ninja
    # The package libpmix has no headers. This Open MPI has those of PMIx 5.0, and nothing else of it is used.
    - openmpi ==5.0.3
    - pkg-config
  host:
    - cli11 >=2.1
    - fmt >=9
    - libboost-devel >=1.74
    - libgrpc >=1.51
    - libhwloc >=2.1
    - libpmix 5.*
    - libprotobuf
    - libsqlite
    - libxml2-devel
    - nlohmann_json >=3.11
    - openssl >=3
    - spdlog >=1.14
    - zlib
    - zstd
  run:
    - libpmix 5.*

tests:
  - script:
      - rdv-server --report-uri uri --listen 127.0.0.1:0 --daemonize
      - rdv run --uri uri --group test --jobs 1 -n 2 -- true
      - rdv stop --uri uri

about:
  summary: A rendezvous server that makes separately submitted batch jobs one MPI communicator
