/* Prints its argument, its rank, the sum of all ranks, and MPI_APPNUM. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
    int rank = 0;
    int sum = 0;
    int* app = NULL;
    int found = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &app, &found);
    printf("%s %d %d %d\n", argv[1], rank, sum, found ? *app : -1);
    return MPI_Finalize();
}
