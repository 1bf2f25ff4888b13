/* Uses MPI alone. With "segfault" the last rank crashes. With "input" rank 0 finds and prints an error, and the last
 * rank is the one that aborts over it. */
#include <signal.h>
#include <string.h>

#include "checks.h"

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    EXPECT(argc == 2);
    const int rank = rank_in(MPI_COMM_WORLD);
    const int crashes = strcmp(argv[1], "segfault") == 0;
    printf("rank %d reads its input\n", rank);
    if (rank == 0 && !crashes) {
        puts("ERROR: Unknown command: pair_stlye lj/cut");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size_of(MPI_COMM_WORLD) - 1) {
        crashes ? raise(SIGSEGV) : MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
