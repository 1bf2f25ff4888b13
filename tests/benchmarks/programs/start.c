/* usage: start WAY JOB JOBS
 * Forms one communicator of JOBS ranks, and says when the last rank has finished a checked Allreduce.
 *   launch      MPI_COMM_WORLD is that communicator
 *   join        rdv_comm_join
 *   tree        halves meet by accept and connect, and find their ports through the MPI's name server
 *   one-by-one  all but the last job have merged, and accept the last
 * A job of the last two ways says "waiting" when it lacks only the last job. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef WITH_RDV
#include <rdv/mpi.h>
#endif

static int job;
static int jobs;

static void look_up(const char* name, char* port) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    while (MPI_Lookup_name(name, MPI_INFO_NULL, port) != MPI_SUCCESS) {
        usleep(20000);
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

/* Merges the jobs from `begin` to before `middle` with those from there to before `end`. */
static MPI_Comm meet(MPI_Comm half, int begin, int middle, int end) {
    char name[64];
    char port[MPI_MAX_PORT_NAME] = "";
    snprintf(name, sizeof name, "jobs-%d-%d", begin, end);
    if (job == begin) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name(name, MPI_INFO_NULL, port);
    } else if (job == middle) {
        look_up(name, port);
    }
    MPI_Comm inter;
    if (job < middle) {
        if (end == jobs) {
            puts("waiting");
        }
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, half, &inter);
    } else {
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, half, &inter);
    }
    MPI_Comm merged;
    MPI_Intercomm_merge(inter, job >= middle, &merged);
    return merged;
}

static MPI_Comm merge_as_tree(int count) {
    MPI_Comm merged = MPI_COMM_WORLD;
    for (int width = 1; width < count; width *= 2) {
        const int begin = job - job % (2 * width);
        if (begin + width < count) {
            merged = meet(merged, begin, begin + width, begin + 2 * width < count ? begin + 2 * width : count);
        }
    }
    return merged;
}

static MPI_Comm form(const char* way) {
    MPI_Comm all = MPI_COMM_WORLD;
    if (strcmp(way, "tree") == 0) {
        all = merge_as_tree(jobs);
    } else if (strcmp(way, "one-by-one") == 0) {
        all = meet(job < jobs - 1 ? merge_as_tree(jobs - 1) : all, 0, jobs - 1, jobs);
    }
#ifdef WITH_RDV
    if (strcmp(way, "join") == 0 && rdv_comm_join("start", jobs, MPI_COMM_WORLD, NULL, &all) != 0) {
        fprintf(stderr, "%s\n", rdv_last_error());
        exit(1);
    }
#endif
    return all;
}

int main(int argc, char** argv) {
    if (argc != 4) {
        fputs("usage: start WAY JOB JOBS\n", stderr);
        return 2;
    }
    job = atoi(argv[2]);
    jobs = atoi(argv[3]);
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init(&argc, &argv);
    MPI_Comm all = form(argv[1]);

    int rank = 0;
    int sum = 0;
    MPI_Comm_rank(all, &rank);
    const int term = rank + 1;
    MPI_Allreduce(&term, &sum, 1, MPI_INT, MPI_SUM, all);
    if (sum != jobs * (jobs + 1) / 2) {
        fprintf(stderr, "rank %d of %d got the sum %d\n", rank, jobs, sum);
        return 1;
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long long ended = now.tv_sec * 1000000000LL + now.tv_nsec;
    MPI_Allreduce(MPI_IN_PLACE, &ended, 1, MPI_LONG_LONG, MPI_MAX, all);
    printf("ended at %lld\n", ended);
    /* The benchmark ends it: Open MPI's own ways of connecting do not always get through MPI_Finalize. */
    MPI_Barrier(all);
    return pause();
}
