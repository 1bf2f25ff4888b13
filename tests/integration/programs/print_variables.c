/* Prints NAME=VALUE for each variable named, as MPI has seen it, and then joins a group of two with the library. */
#include <stdio.h>
#include <stdlib.h>

#include <rdv/mpi.h>

int main(int argc, char** argv) {
    MPI_Comm both = MPI_COMM_NULL;
    MPI_Init(&argc, &argv);
    for (int i = 1; i < argc; ++i) {
        printf("%s=%s\n", argv[i], getenv(argv[i]) != NULL ? getenv(argv[i]) : "");
    }
    const int failed = rdv_comm_join("g", 2, MPI_COMM_WORLD, NULL, &both) != RDV_OK;
    MPI_Finalize();
    return failed;
}
