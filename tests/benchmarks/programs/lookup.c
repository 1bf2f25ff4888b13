/* usage: lookup COUNT
 * Publishes a port, looks it up COUNT times, and prints the seconds that each checked lookup took. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char** argv) {
    const int count = argc == 2 ? atoi(argv[1]) : 0;
    double* seconds = calloc((size_t)count + 1, sizeof *seconds);
    const char* port = "1234567890.0:1234567890";
    MPI_Init(&argc, &argv);
    MPI_Publish_name("service", MPI_INFO_NULL, port);
    for (int i = 0; i < count; ++i) {
        char found[MPI_MAX_PORT_NAME] = "";
        const double began = MPI_Wtime();
        MPI_Lookup_name("service", MPI_INFO_NULL, found);
        seconds[i] = MPI_Wtime() - began;
        if (strcmp(found, port) != 0) {
            fprintf(stderr, "lookup %d gave \"%s\"\n", i, found);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
    MPI_Unpublish_name("service", MPI_INFO_NULL, port);
    for (int i = 0; i < count; ++i) {
        printf("%.9f\n", seconds[i]);
    }
    free(seconds);
    return MPI_Finalize();
}
