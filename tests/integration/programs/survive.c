/* Open MPI 5's fault tolerance: the last rank dies, and the others go on without it. */
#include <signal.h>

#include "checks.h"

#include <mpi-ext.h>

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (rank_in(MPI_COMM_WORLD) == size_of(MPI_COMM_WORLD) - 1) {
        raise(SIGKILL);
    }
    int nothing = 0;
    EXPECT(MPI_Recv(&nothing, 1, MPI_INT, size_of(MPI_COMM_WORLD) - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) ==
           MPIX_ERR_PROC_FAILED);
    MPI_Comm survivors = MPI_COMM_NULL;
    EXPECT(MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors) == MPI_SUCCESS);
    check_allreduce(survivors);
    printf("one of %d survivors\n", size_of(survivors));
    fflush(stdout);
    return MPI_Finalize();
}
