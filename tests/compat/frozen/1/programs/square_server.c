/* Serves client jobs one after another: each client rank sends a number and gets its square.
 *
 *   mpicc square_server.c -o square_server $(pkg-config --cflags --libs rdvclient)
 *   mpirun -n 1 ./square_server squares 3      # ends after 3 jobs of square_client
 */
#include <stdio.h>
#include <stdlib.h>

#include <rdv/mpi.h>

static int serve(MPI_Comm client) {
    int ranks;
    MPI_Comm_remote_size(client, &ranks);
    for (int served = 0; served < ranks; ++served) {
        long number;
        MPI_Status status;
        MPI_Recv(&number, 1, MPI_LONG, MPI_ANY_SOURCE, 0, client, &status);
        number *= number;
        MPI_Send(&number, 1, MPI_LONG, status.MPI_SOURCE, 0, client);
    }
    return ranks;
}

int main(int argc, char** argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: square_server NAME CLIENTS\n");
        return 2;
    }
    MPI_Init(&argc, &argv);
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    for (int count = 1; count <= atoi(argv[2]); ++count) {
        MPI_Comm client;
        if (rdv_comm_accept(argv[1], MPI_COMM_WORLD, NULL, &client) != RDV_OK) {
            fprintf(stderr, "square_server: %s\n", rdv_last_error());
            MPI_Finalize();
            return 1;
        }
        if (rank == 0) {
            printf("served client %d, of size %d\n", count, serve(client));
            fflush(stdout);
        }
        MPI_Comm_disconnect(&client);
    }

    MPI_Finalize();
    return 0;
}
