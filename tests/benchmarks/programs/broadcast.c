/* usage: broadcast FILE
 * Copies FILE from rank 0's host to the others' with MPI_Bcast. Rank 0 prints the seconds that this takes. */
#include <mpi.h>
#include <stdio.h>

static char piece[4 << 20];

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    const double began = MPI_Wtime();
    FILE* file = fopen(argv[1], rank == 0 ? "r" : "w");
    for (int size = 1; size > 0;) {
        size = rank == 0 ? (int)fread(piece, 1, sizeof piece, file) : 0;
        MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD);
        MPI_Bcast(piece, size, MPI_CHAR, 0, MPI_COMM_WORLD);
        if (rank != 0) {
            fwrite(piece, 1, (size_t)size, file);
        }
    }
    fclose(file);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%g\n", MPI_Wtime() - began);
    }
    return MPI_Finalize();
}
