/* Publishes a name, which fails if an earlier attempt still holds it, and aborts. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    MPI_Publish_name("service", MPI_INFO_NULL, "port");
    puts("published");
    fflush(stdout);
    return MPI_Abort(MPI_COMM_WORLD, 3);
}
