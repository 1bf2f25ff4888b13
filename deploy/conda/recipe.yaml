# A conda package of this checkout, for rattler-build; docs/install.md says how to use it.
package:
  name: rdv
  version: 0.3.0

source:
  path: ../..

build:
  number: 0
  script:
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
    - pkg-config
  host:
    - cli11 >=2.1
    - fmt >=9
    - libboost-devel >=1.74
    - libgrpc >=1.51
    - libhwloc >=2.1
    - libpmix-devel >=5
    - libprotobuf
    - libsqlite
    - nlohmann_json >=3.11
    - openssl >=3
    - spdlog >=1.14
    - zlib
    - zstd

tests:
  - script:
      - rdv-server --report-uri uri --listen 127.0.0.1:0 --daemonize
      - rdv run --uri uri --group test --jobs 1 -n 2 -- true
      - rdv stop --uri uri

about:
  summary: A rendezvous server that makes separately submitted batch jobs one MPI communicator
