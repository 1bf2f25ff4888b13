/* usage: join GROUP JOBS [OPTION...]
   Joins, checks the communicator, and prints "merged FIRST_RANK+RANKS of SIZE" once per job.
     allreduce-only     leaves out Alltoall
     hold               then waits for the file "go", and checks again
     die-in-merge       dies between connecting and merging
     fail-in-merge      says "merge fails" there, and gets an error from MPI
     no-rounds          fails if jobs merge two sides at a time
     scattered          before joining, uses up contexts that differ from rank to rank
     busy-thread        a second thread keeps MPI going during the join
     free, disconnect   releases the communicator in that way
     linger             after that, waits for the file "go" */
#include <rdv/mpi.h>

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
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

static int die_if_asked(int code) {
    if (has_option("die-in-merge")) {
        raise(SIGKILL);
    }
    return code;
}

int MPI_Comm_accept(const char* port, MPI_Info info, int root, MPI_Comm comm, MPI_Comm* inter) {
    return die_if_asked(PMPI_Comm_accept(port, info, root, comm, inter));
}

int MPI_Comm_connect(const char* port, MPI_Info info, int root, MPI_Comm comm, MPI_Comm* inter) {
    return die_if_asked(PMPI_Comm_connect(port, info, root, comm, inter));
}

int MPI_Intercomm_merge(MPI_Comm inter, int high, MPI_Comm* merged) {
    EXPECT(!has_option("no-rounds"));
    if (has_option("fail-in-merge")) {
        puts("merge fails");
        fflush(stdout);
        return MPI_ERR_OTHER;
    }
    return PMPI_Intercomm_merge(inter, high, merged);
}

/* Leaves every third context free, and not the same ones in all processes. */
static void scatter_contexts(void) {
    enum { count = 30 };
    MPI_Comm copies[count];
    const char* index = getenv("RDV_INDEX");
    EXPECT(index != NULL);
    for (int i = 0; i < count; ++i) {
        MPI_Comm_dup(MPI_COMM_SELF, &copies[i]);
    }
    for (int i = (atoi(index) + rank_in(MPI_COMM_WORLD)) % 3; i < count; i += 3) {
        MPI_Comm_free(&copies[i]);
    }
}

static atomic_int has_joined;

static void* keep_mpi_going(void* unused) {
    for (int found = 0; !has_joined; sched_yield()) {
        MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
    }
    return unused;
}

static rdv_status join(const char* group, int jobs, MPI_Comm* merged) {
    if (has_option("scattered")) {
        scatter_contexts();
    }
    if (!has_option("busy-thread")) {
        return rdv_comm_join(group, jobs, MPI_COMM_WORLD, NULL, merged);
    }
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, keep_mpi_going, NULL) == 0);
    const rdv_status status = rdv_comm_join(group, jobs, MPI_COMM_WORLD, NULL, merged);
    has_joined = 1;
    pthread_join(thread, NULL);
    return status;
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
    const int level = has_option("busy-thread") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int provided = 0;
    MPI_Init_thread(NULL, NULL, level, &provided);
    EXPECT(provided >= level);
    MPI_Comm merged = MPI_COMM_NULL;
    const rdv_status status = join(argv[1], atoi(argv[2]), &merged);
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
