/* What `rdv doctor` compiles with the user's MPI. WITH_LIBRARY, the last two tasks join a group first.
 *   probe version            prints the MPI's name
 *   probe port               succeeds if the MPI can open a port
 *   probe merge              succeeds if it is one of two ranks that can add
 *   probe speed [GROUP JOBS] prints "speed", latency, bandwidth, transport, any fabric left unused, and the two hosts
 */
#define _POSIX_C_SOURCE 200809L
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mpi.h>
#ifdef WITH_LIBRARY
#include <rdv/mpi.h>
#endif

enum { MOST_DEVICES = 256, NAME_BYTES = 64, LARGE_MESSAGE = 4 << 20, GO_ON = 1, STOP = 2 };

/* How much each network device has sent. MPIs have no common way to name their transport, but the bytes show it. */
struct Traffic {
    int count;
    int first_rdma;
    char names[MOST_DEVICES][NAME_BYTES];
    double bytes[MOST_DEVICES];
};

static void count_traffic(struct Traffic* traffic) {
    char line[512];
    glob_t counters;
    size_t i = 0;
    FILE* file = fopen("/proc/net/dev", "r");
    traffic->count = 0;
    while (file != NULL && traffic->count < MOST_DEVICES && fgets(line, sizeof line, file) != NULL) {
        traffic->count += sscanf(line, " %63[^:]: %*f %*f %*f %*f %*f %*f %*f %*f %lf", traffic->names[traffic->count],
                                 &traffic->bytes[traffic->count]) == 2;
    }
    if (file != NULL) {
        fclose(file);
    }
    traffic->first_rdma = traffic->count;
    if (glob("/sys/class/infiniband/*/ports/*/counters/port_xmit_data", 0, NULL, &counters) != 0) {
        return;
    }
    for (i = 0; i < counters.gl_pathc && traffic->count < MOST_DEVICES; ++i) {
        double words = 0;
        if ((file = fopen(counters.gl_pathv[i], "r")) == NULL) {
            continue;
        }
        if (fscanf(file, "%lf", &words) == 1) {
            sscanf(counters.gl_pathv[i], "/sys/class/infiniband/%63[^/]", traffic->names[traffic->count]);
            traffic->bytes[traffic->count++] = 4 * words;
        }
        fclose(file);
    }
    globfree(&counters);
}

/* The first of the devices from `first` to before `end` that has sent at least `least` bytes; -1 if none has. */
static int carrier(const struct Traffic* before, const struct Traffic* after, int first, int end, double least) {
    for (; first < end && before->count == after->count; ++first) {
        if (after->bytes[first] - before->bytes[first] >= least) {
            return first;
        }
    }
    return -1;
}

/* A quarter of the bytes will do, since an MPI may spread a message over several devices. */
static void print_transport(const struct Traffic* before, const struct Traffic* after, double sent) {
    const int kernel = carrier(before, after, 0, after->first_rdma, sent / 4);
    const int rdma = carrier(before, after, after->first_rdma, after->count, sent / 4);
    if (kernel >= 0) {
        printf("TCP/IP on %s\t%s", after->names[kernel],
               after->first_rdma < after->count ? after->names[after->first_rdma] : "");
    } else if (rdma >= 0) {
        printf("RDMA on %s\t", after->names[rdma]);
    } else {
        printf("shared memory or a fabric's own driver\t");
    }
}

/* Rank 0 sends `size` bytes and rank 1 answers, for half a second. Returns the number of rounds and their time. */
static double ping_pong(MPI_Comm comm, int rank, char* buffer, int size, double* seconds) {
    const double began = MPI_Wtime();
    double rounds = 0;
    int tag = GO_ON;
    for (; tag == GO_ON; ++rounds) {
        MPI_Status status;
        if (rank == 0) {
            tag = MPI_Wtime() - began < 0.5 ? GO_ON : STOP;
            MPI_Send(buffer, size, MPI_BYTE, 1, tag, comm);
            MPI_Recv(buffer, 1, MPI_BYTE, 1, tag, comm, &status);
        } else {
            MPI_Recv(buffer, size, MPI_BYTE, 0, MPI_ANY_TAG, comm, &status);
            tag = status.MPI_TAG;
            MPI_Send(buffer, 1, MPI_BYTE, 0, tag, comm);
        }
    }
    *seconds = MPI_Wtime() - began;
    return rounds;
}

static int measure(MPI_Comm comm) {
    static char buffer[LARGE_MESSAGE];
    static struct Traffic before;
    static struct Traffic after;
    char hosts[2][MPI_MAX_PROCESSOR_NAME] = {"", ""};
    double seconds = 0;
    double latency = 0;
    double sent = 0;
    int rank = 0;
    int length = 0;
    MPI_Comm_rank(comm, &rank);
    if (rank < 2) {
        /* This also makes the connection, which would distort the latency. */
        MPI_Get_processor_name(hosts[0], &length);
        MPI_Sendrecv(hosts[0], MPI_MAX_PROCESSOR_NAME, MPI_CHAR, 1 - rank, 0, hosts[1], MPI_MAX_PROCESSOR_NAME,
                     MPI_CHAR, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
        latency = 1 / (2 * ping_pong(comm, rank, buffer, 1, &seconds));
        latency *= seconds;
        count_traffic(&before);
        sent = ping_pong(comm, rank, buffer, LARGE_MESSAGE, &seconds) * LARGE_MESSAGE;
        count_traffic(&after);
    }
    if (rank == 0) {
        printf("speed\t%.1f\t%.0f\t", latency * 1e6, sent / seconds / 1e6);
        print_transport(&before, &after, sent);
        printf("\tfrom %s to %s\n", hosts[0], hosts[1]);
    }
    return MPI_Barrier(comm) != MPI_SUCCESS;
}

static int print_version(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;
    MPI_Get_library_version(version, &length);
    return puts(version) < 0;
}

static int open_port(void) {
    char port[MPI_MAX_PORT_NAME];
    return MPI_Open_port(MPI_INFO_NULL, port) != MPI_SUCCESS || MPI_Close_port(port) != MPI_SUCCESS;
}

static int add_up(MPI_Comm both) {
    int rank = 0;
    int sum = 0;
    MPI_Comm_rank(both, &rank);
    ++rank;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, both);
    if (sum != 1 + 2) {
        fprintf(stderr, "the two ranks should add up to 3, but gave %d\n", sum);
        return 1;
    }
    return 0;
}

static int merge(int argc, char** argv) {
    MPI_Comm all = MPI_COMM_WORLD;
#ifdef WITH_LIBRARY
    const char* group = argc > 3 ? argv[2] : "library";
    if (rdv_comm_join(group, argc > 3 ? atoi(argv[3]) : 2, MPI_COMM_WORLD, NULL, &all) != RDV_OK) {
        fprintf(stderr, "%s\n", rdv_last_error());
        return 1;
    }
#endif
    return argc > 1 && strcmp(argv[1], "speed") == 0 ? measure(all) : add_up(all);
}

int main(int argc, char** argv) {
    const char* task = argc > 1 ? argv[1] : "";
    int failed = 0;
    if (strcmp(task, "version") == 0) {
        return print_version();
    }
    MPI_Init(&argc, &argv);
    failed = strcmp(task, "port") == 0 ? open_port() : merge(argc, argv);
    MPI_Finalize();
    return failed;
}
