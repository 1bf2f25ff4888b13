/* Says what Open MPI has decided to do while a rank waits. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>

extern bool ompi_mpi_yield_when_idle;

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    puts(ompi_mpi_yield_when_idle ? "yields" : "spins");
    return MPI_Finalize();
}
