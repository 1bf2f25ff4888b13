// The ranks pass a token round until the file "finish" is there. Rank 0 prints now and then. With the argument
// "deadlock", the last rank waits for a message that nobody sends.
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void wait_for_nobody(void) {
    int token = 0;
    MPI_Recv(&token, 1, MPI_INT, MPI_ANY_SOURCE, 99, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char** argv) {
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    // Ranks that wait spin, and must leave the CPU to whoever looks at them.
    if (nice(19) < 0) {
        return 1;
    }
    for (int round = 0, is_over = 0; !is_over; ++round) {
        if (round == 2 && rank == size - 1 && argc > 1 && strcmp(argv[1], "deadlock") == 0) {
            wait_for_nobody();
        }
        is_over = access("finish", F_OK) == 0;
        MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        if (rank == 0) {
            printf("round %d\n", round);
            fflush(stdout);
        }
        usleep(100000);
    }
    return MPI_Finalize();
}
