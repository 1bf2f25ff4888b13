/* usage: join GROUP JOBS [OPTION...]
   Joins, checks the communicator, and prints "merged FIRST_RANK+RANKS of SIZE" once per job.
     allreduce-only     leaves out Alltoall
     hold               then waits for the file "go", and checks again
     die-in-merge       dies between connecting and merging
     free, disconnect   releases the communicator in that way
     linger             after that, waits for the file "go" */
#include <rdv/mpi.h>

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "checks.h"

static char** options;

static int has_option(const char* name) {
    for (char** option = options; *option != NULL; ++option) {
        if (strcmp(*option, name) == 0) {
            return 1;
        }
    }
    return 0;
}

int MPI_Intercomm_merge(MPI_Comm inter, int high, MPI_Comm* merged) {
    if (has_option("die-in-merge")) {
        raise(SIGKILL);
    }
    return PMPI_Intercomm_merge(inter, high, merged);
}

static void check(MPI_Comm merged) {
    check_allreduce(merged);
    if (!has_option("allreduce-only")) {
        check_alltoall(merged);
    }
}

static void report_place(MPI_Comm merged) {
    int first = rank_in(merged);
    MPI_Bcast(&first, 1, MPI_INT, 0, MPI_COMM_WORLD);
    EXPECT(rank_in(merged) == first + rank_in(MPI_COMM_WORLD));
    if (rank_in(MPI_COMM_WORLD) == 0) {
        printf("merged %d+%d of %d\n", first, size_of(MPI_COMM_WORLD), size_of(merged));
        fflush(stdout);
    }
}

static void wait_for_go(MPI_Comm comm) {
    while (access("go", F_OK) != 0) {
        /* MPICH sends what is left of this rank's last message only inside a call that involves others. */
        int ignored = 0;
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &ignored, MPI_STATUS_IGNORE);
        usleep(20000);
    }
}

int main(int argc, char** argv) {
    EXPECT(argc >= 3);
    options = argv + 3;
    MPI_Init(NULL, NULL);
    MPI_Comm merged = MPI_COMM_NULL;
    const rdv_status status = rdv_comm_join(argv[1], atoi(argv[2]), MPI_COMM_WORLD, NULL, &merged);
    if (status != 0) {
        fprintf(stderr, "rank %d got status %d: %s\n", rank_in(MPI_COMM_WORLD), (int)status, rdv_last_error());
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Finalize();
        return 1;
    }
    check(merged);
    report_place(merged);
    if (has_option("hold")) {
        wait_for_go(merged);
        check(merged);
    }
    if (has_option("free")) {
        MPI_Comm_free(&merged);
    } else if (has_option("disconnect")) {
        MPI_Comm_disconnect(&merged);
    }
    if (has_option("linger")) {
        wait_for_go(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
