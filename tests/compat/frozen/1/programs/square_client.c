/* Asks square_server for the squares of NUMBER, NUMBER + 1, ...: one for each rank. It may start first.
 *
 *   mpicc square_client.c -o square_client $(pkg-config --cflags --libs rdvclient)
 *   mpirun -n 2 ./square_client squares 12
 */
#include <stdio.h>
#include <stdlib.h>

#include <rdv/mpi.h>

int main(int argc, char** argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: square_client NAME NUMBER\n");
        return 2;
    }
    MPI_Init(&argc, &argv);

    MPI_Comm server;
    if (rdv_comm_connect(argv[1], MPI_COMM_WORLD, NULL, &server) != RDV_OK) {
        fprintf(stderr, "square_client: %s\n", rdv_last_error());
        MPI_Finalize();
        return 1;
    }

    int rank;
    MPI_Comm_rank(server, &rank);
    long number = atol(argv[2]) + rank;
    long square;
    MPI_Send(&number, 1, MPI_LONG, 0, 0, server);
    MPI_Recv(&square, 1, MPI_LONG, 0, 0, server, MPI_STATUS_IGNORE);
    printf("%ld squared is %ld\n", number, square);

    MPI_Comm_disconnect(&server);
    MPI_Finalize();
    return square == number * number ? 0 : 1;
}
