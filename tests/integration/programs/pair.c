/* usage: pair accept NAME COUNT | pair connect NAME NUMBER
   The acceptor serves COUNT connectors, one after another, and prints each one's NUMBER. */
#include <rdv/mpi.h>

#include <string.h>

#include "checks.h"

static void expect_success(rdv_status status) {
    if (status != RDV_OK) {
        fprintf(stderr, "%s\n", rdv_last_error());
        exit(1);
    }
}

/* Returns the sum of all ranks' numbers. */
static int work_together(MPI_Comm inter, int high, int number) {
    MPI_Comm both = MPI_COMM_NULL;
    MPI_Intercomm_merge(inter, high, &both);
    check_allreduce(both);
    check_alltoall(both);
    MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_INT, MPI_SUM, both);
    MPI_Comm_free(&both);
    MPI_Comm_disconnect(&inter);
    return number;
}

int main(int argc, char** argv) {
    EXPECT(argc == 4);
    MPI_Init(NULL, NULL);
    const int is_root = rank_in(MPI_COMM_WORLD) == 0;
    MPI_Comm inter = MPI_COMM_NULL;
    if (strcmp(argv[1], "connect") == 0) {
        expect_success(rdv_comm_connect(argv[2], MPI_COMM_WORLD, NULL, &inter));
        work_together(inter, 1, is_root ? atoi(argv[3]) : 0);
        return MPI_Finalize();
    }
    for (int left = atoi(argv[3]); left > 0; --left) {
        expect_success(rdv_comm_accept(argv[2], MPI_COMM_WORLD, NULL, &inter));
        const int number = work_together(inter, 0, 0);
        if (is_root) {
            printf("served %d\n", number);
        }
    }
    return MPI_Finalize();
}
