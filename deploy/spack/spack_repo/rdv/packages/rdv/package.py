"""A Spack recipe for a checkout of rdv; docs/install.md says how to use it."""

from spack.package import depends_on, version
from spack_repo.builtin.build_systems.cmake import CMakePackage


class Rdv(CMakePackage):  # type: ignore[misc]
    """A rendezvous server that makes separately submitted batch jobs one MPI communicator."""

    version("0.3.0")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.25:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("boost@1.74:", type="build")
    depends_on("cli11@2.1:", type="build")
    depends_on("nlohmann-json@3.11:", type="build")

    depends_on("fmt@9:")
    depends_on("grpc@1.51: +codegen")
    depends_on("hwloc@2.1:")
    depends_on("openssl@3:")
    depends_on("pmix@4.2:")
    depends_on("protobuf@3.21:")
    depends_on("spdlog@1.10:")
    depends_on("sqlite@3.40:")
    depends_on("zlib-api")
    depends_on("zstd@1.5:")

    def cmake_args(self) -> list[str]:
        return [self.define("RDV_BUILD_TESTS", False)]
