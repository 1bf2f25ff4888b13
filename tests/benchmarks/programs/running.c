/* usage: running ROUNDS
 * Two ranks time a ping-pong, an Allreduce and a loop over much memory. Rank 0 prints the seconds of one round of each:
 * the least over several batches, which leaves out what the machine's other guests do. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { batches = 10, elements = 8 << 20 };

static int rank;
static double* values;

static void ping_pong(void) {
    char byte = 0;
    for (int sender = 0; sender < 2; ++sender) {
        if (rank == sender) {
            MPI_Send(&byte, 1, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(&byte, 1, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
}

static void allreduce(void) {
    MPI_Allreduce(values, values + elements, 1024, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void sweep(void) {
    for (int i = 0; i < elements; ++i) {
        values[i] = values[elements + i] + 1;
    }
}

static void measure(void (*work)(void), int rounds) {
    double least = 0;
    for (int batch = 0; batch < batches; ++batch) {
        MPI_Barrier(MPI_COMM_WORLD);
        const double began = MPI_Wtime();
        for (int round = 0; round < rounds; ++round) {
            work();
        }
        MPI_Barrier(MPI_COMM_WORLD);
        const double seconds = (MPI_Wtime() - began) / rounds;
        least = batch == 0 || seconds < least ? seconds : least;
    }
    if (rank == 0) {
        printf("%g\n", least);
    }
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const int rounds = atoi(argv[1]);
    values = calloc(2 * elements, sizeof *values);
    for (int i = 0; i < 2 * elements; ++i) {
        values[i] = i;
    }
    measure(ping_pong, 10 * rounds);
    measure(allreduce, rounds);
    measure(sweep, 2);
    return MPI_Finalize();
}
