/* What `rdv doctor` compiles with the user's MPI.
 *   probe version   prints the MPI's name
 *   probe port      succeeds if the MPI can open a port
 *   probe merge     succeeds if it is one of two ranks that can add: in its world, or WITH_LIBRARY after a join */
#include <stdio.h>
#include <string.h>

#include <mpi.h>
#ifdef WITH_LIBRARY
#include <rdv/mpi.h>
#endif

static int print_version(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;
    MPI_Get_library_version(version, &length);
    return puts(version) < 0;
}

static int open_port(void) {
    char port[MPI_MAX_PORT_NAME];
    return MPI_Open_port(MPI_INFO_NULL, port) != MPI_SUCCESS || MPI_Close_port(port) != MPI_SUCCESS;
}

static int merge(void) {
    MPI_Comm both = MPI_COMM_WORLD;
    int rank = 0;
    int sum = 0;
#ifdef WITH_LIBRARY
    if (rdv_comm_join("library", 2, MPI_COMM_WORLD, NULL, &both) != RDV_OK) {
        fprintf(stderr, "%s\n", rdv_last_error());
        return 1;
    }
#endif
    MPI_Comm_rank(both, &rank);
    ++rank;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, both);
    if (sum != 1 + 2) {
        fprintf(stderr, "the two ranks should add up to 3, but gave %d\n", sum);
        return 1;
    }
    return 0;
}

int main(int argc, char** argv) {
    const char* task = argc > 1 ? argv[1] : "";
    int failed = 0;
    if (strcmp(task, "version") == 0) {
        return print_version();
    }
    MPI_Init(&argc, &argv);
    failed = strcmp(task, "port") == 0 ? open_port() : merge();
    MPI_Finalize();
    return failed;
}
