// The rank given as the argument loops until SIGUSR1 or a debugger lets it go. The others wait for it in a barrier.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

volatile sig_atomic_t released;
int riddle;

static void release(int signal) {
    released = signal;
}

static void loop_for_ever(void) {
    while (!released) {
    }
}

int main(int argc, char** argv) {
    int rank = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    signal(SIGUSR1, release);
    riddle = 1000 + rank;
    // All ranks spin from here on, and must leave the CPU to whoever looks at them.
    if (nice(19) < 0) {
        return 1;
    }
    printf("rank %d is process %d\n", rank, (int)getpid());
    fflush(stdout);
    if (rank == atoi(argv[1])) {
        loop_for_ever();
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
