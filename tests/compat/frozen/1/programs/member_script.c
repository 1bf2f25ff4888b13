/* Makes the calls of <rdv/mpi.h> on the group "g" that its arguments name. Every rank prints what it got. */
#include <string.h>
#include <unistd.h>

#include <rdv/mpi.h>

#include "checks.h"

static rdv_options options = RDV_OPTIONS_INIT;
static MPI_Comm comm;

static void must(rdv_status status) {
    if (status != RDV_OK) {
        fprintf(stderr, "%s: %s\n", rdv_status_name(status), rdv_last_error());
        MPI_Finalize();
        exit(1);
    }
}

static void show(const char* command) {
    const int rank = rank_in(comm);
    const int size = size_of(comm);
    int sum;
    MPI_Errhandler handler;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    MPI_Comm_get_errhandler(comm, &handler);
    EXPECT(sum == size * (size - 1) / 2 && handler == MPI_ERRORS_ARE_FATAL);
    printf("%s: rank %d of %d\n", command, rank, size);
}

static void grow_by(int wanted) {
    int late;
    for (must(rdv_comm_late_jobs("g", comm, &late)); late < wanted; must(rdv_comm_late_jobs("g", comm, &late))) {
        usleep(10000);
    }
    MPI_Comm grown;
    must(rdv_comm_grow("g", comm, NULL, &grown));
    EXPECT(rank_in(grown) == rank_in(comm));
    EXPECT(wanted == 0 || rdv_comm_late_jobs("g", comm, &late) == RDV_INVALID);
    MPI_Comm_free(&comm);
    comm = grown;
    show("grow");
}

/* Keeps MPI looking at its connections to other jobs, until well after the file has appeared. */
static void poll_until(const char* path) {
    for (int afterwards = 0; afterwards < 20; afterwards += access(path, F_OK) == 0) {
        int found;
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        usleep(2000);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void meet(int accept) {
    MPI_Comm inter;
    must(accept ? rdv_comm_accept("door", MPI_COMM_WORLD, NULL, &inter)
                : rdv_comm_connect("door", MPI_COMM_WORLD, NULL, &inter));
    MPI_Intercomm_merge(inter, !accept, &comm);
    show("meet");
}

/* Returns the number of arguments that the command took. */
static int run(const char* command, const char* argument) {
    if (!strcmp(command, "join")) {
        must(rdv_comm_join("g", atoi(argument), MPI_COMM_WORLD, &options, &comm));
        show(command);
    } else if (!strcmp(command, "join-alone")) {
        must(rdv_comm_join("g", atoi(argument), MPI_COMM_SELF, &options, &comm));
        show(command);
    } else if (!strcmp(command, "join-outer")) {
        must(rdv_comm_join("outer", atoi(argument), comm, &options, &comm));
        show(command);
    } else if (!strcmp(command, "min")) {
        options.min_jobs = atoi(argument);
    } else if (!strcmp(command, "last-call")) {
        options.last_call_seconds = atof(argument);
    } else if (!strcmp(command, "grow")) {
        grow_by(atoi(argument));
    } else if (!strcmp(command, "until")) {
        wait_for_file(argument);
    } else if (!strcmp(command, "poll-until")) {
        poll_until(argument);
    } else if (!strcmp(command, "device")) {
        int device;
        options.share_devices = !strcmp(argument, "share");
        must(rdv_comm_device(comm, &options, &device));
        printf("rank %d has device %d\n", rank_in(comm), device);
    } else {
        return 0;
    }
    return 1;
}

static void run_bare(const char* command) {
    if (!strcmp(command, "growable")) {
        options.growable = 1;
    } else if (!strcmp(command, "show")) {
        show(command);
    } else if (!strcmp(command, "accept") || !strcmp(command, "connect")) {
        meet(!strcmp(command, "accept"));
    } else if (!strcmp(command, "disconnect")) {
        MPI_Comm_disconnect(&comm);
    } else if (!strcmp(command, "leave")) {
        must(rdv_comm_leave("g"));
    } else {
        EXPECT(!strcmp(command, "await-death"));
        while (rdv_comm_check("g") == RDV_OK) {
            usleep(10000);
        }
        printf("rank %d heard: %s\n", rank_in(comm), rdv_last_error());
    }
}

int main(int argc, char** argv) {
    EXPECT(rdv_comm_join("g", 1, MPI_COMM_WORLD, NULL, &comm) == RDV_INVALID);
    MPI_Init(&argc, &argv);
    static char line[BUFSIZ];
    setvbuf(stdout, line, _IOLBF, sizeof line);
    EXPECT(rdv_comm_join("g", 1, MPI_COMM_NULL, NULL, &comm) == RDV_INVALID);
    EXPECT(rdv_comm_join(rank_in(MPI_COMM_WORLD) == size_of(MPI_COMM_WORLD) - 1 ? "" : "g", 1, MPI_COMM_WORLD, NULL,
                         &comm) == RDV_INVALID);
    comm = MPI_COMM_WORLD;
    for (int next = 1; next < argc; ++next) {
        if (run(argv[next], argv[next + 1])) {
            ++next;
        } else {
            run_bare(argv[next]);
        }
    }
    MPI_Finalize();
    return 0;
}
