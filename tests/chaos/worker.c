/* usage: worker world|join|grow|accept|connect JOBS [FILE]
 * The program of the chaos suite. Each rank brings a number made of its job's RDV_INDEX and of FILE's bytes, and the
 * ranks add theirs up several times. It sleeps wherever MPI lets it, and notes its course in the file "journal". */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <string.h>

#include "../integration/programs/checks.h"

#ifdef WITH_LIBRARY
#include <rdv/mpi.h>
#endif

enum { rounds = 4, nap_us = 10000 };

static int job;
static int attempt;

static int number_in(const char* variable) {
    const char* text = getenv(variable);
    return text != NULL ? atoi(text) : 0;
}

static void note(const char* what, long first, long second, long third) {
    const int journal = open("journal", O_WRONLY | O_CREAT | O_APPEND, 0600);
    EXPECT(dprintf(journal, "%s %d %d %ld %ld %ld\n", what, job, attempt, first, second, third) > 0);
    close(journal);
}

/* The test sees that this job has come here, and may hold it until a fault is ready to strike. */
static void reach(const char* moment) {
    char hold[64];
    snprintf(hold, sizeof hold, "hold.%s.%d", moment, job);
    note(moment, 0, 0, 0);
    while (access(hold, F_OK) == 0) {
        usleep(nap_us);
    }
}

/* Takes its time, as a program does that saves its work. A restart must wait for that. */
static void end_slowly(int number) {
    close(open("ending", O_WRONLY | O_CREAT, 0600));
    usleep(200000);
    signal(number, SIG_DFL);
    raise(number);
}

/* Each rank holds a lock for as long as it lives, so that a rank of another attempt can see it. */
static void look_for_other_attempts(void) {
    char own[64];
    snprintf(own, sizeof own, "alive.%d.%d", attempt, job);
    const struct flock shared = {.l_type = F_RDLCK};
    EXPECT(fcntl(open(own, O_RDWR | O_CREAT, 0600), F_SETLK, &shared) == 0);
    glob_t found;
    EXPECT(glob("alive.*", 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; ++i) {
        int their_attempt = 0;
        int their_job = 0;
        EXPECT(sscanf(found.gl_pathv[i], "alive.%d.%d", &their_attempt, &their_job) == 2);
        if (their_attempt != attempt) {
            struct flock probe = {.l_type = F_WRLCK};
            const int file = open(found.gl_pathv[i], O_RDWR);
            EXPECT(fcntl(file, F_GETLK, &probe) == 0);
            close(file);
            if (probe.l_type != F_UNLCK) {
                note("overlap", their_attempt, their_job, 0);
            }
        }
    }
    globfree(&found);
}

static long checksum_of(const char* path) {
    FILE* file = fopen(path, "rb");
    EXPECT(file != NULL);
    long sum = 0;
    for (long word = 0; fread(&word, 4, 1, file) == 1;) {
        sum += word;
    }
    fclose(file);
    return sum;
}

static long add_up(long own, MPI_Comm comm) {
    long sum = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(&own, &sum, 1, MPI_LONG, MPI_SUM, comm, &request);
    for (int done = 0, tries = 1; !done; ++tries) {
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        if (!done && tries % 16 == 0) {
            usleep(nap_us);
        }
    }
    return sum;
}

#ifdef WITH_LIBRARY
static void expect_success(rdv_status status) {
    if (status != RDV_OK) {
        fprintf(stderr, "worker: %s: %s\n", rdv_status_name(status), rdv_last_error());
        exit(1);
    }
}

static MPI_Comm join(int jobs, int grows) {
    rdv_options options = RDV_OPTIONS_INIT;
    options.min_jobs = grows ? jobs - 1 : 0;
    options.growable = grows;
    MPI_Comm all = MPI_COMM_NULL;
    expect_success(rdv_comm_join("g", jobs, MPI_COMM_WORLD, &options, &all));
    while (add_up(rank_in(MPI_COMM_WORLD) == 0, all) < jobs) {
        int late = 0;
        expect_success(rdv_comm_late_jobs("g", all, &late));
        if (late > 0) {
            reach("grow");
            expect_success(rdv_comm_grow("g", all, NULL, &all));
        } else {
            usleep(5 * nap_us);
        }
    }
    return all;
}
#else
static MPI_Comm pair(int accepts) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm inter = MPI_COMM_NULL;
    if (accepts) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name("service", MPI_INFO_NULL, port);
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter);
    } else {
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
        while (MPI_Lookup_name("service", MPI_INFO_NULL, port) != MPI_SUCCESS) {
            usleep(10 * nap_us);
        }
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter);
    }
    return inter;
}
#endif

static MPI_Comm meet(const char* how, int jobs) {
    if (strcmp(how, "world") == 0) {
        return MPI_COMM_WORLD;
    }
    reach("meet");
#ifdef WITH_LIBRARY
    return join(jobs, strcmp(how, "grow") == 0);
#else
    EXPECT(jobs == 2);
    return pair(strcmp(how, "accept") == 0);
#endif
}

int main(int argc, char** argv) {
    EXPECT(argc >= 3);
    job = number_in("RDV_INDEX");
    attempt = number_in("RDV_RESTART_COUNT");
    if (number_in("WORKER_RESTARTS")) {
        signal(SIGTERM, end_slowly);
        look_for_other_attempts();
        note("holds", number_in("RDV_RANK"), 0, 0);
    }
    const long own = job + 1 + (argc > 3 ? checksum_of(argv[3]) : 0);
    reach("init");
    MPI_Init(NULL, NULL);
    MPI_Comm all = meet(argv[1], atoi(argv[2]));
    reach("work");
    long total = 0;
    for (int round = 0; round < rounds; ++round) {
        total += add_up(own, all);
        usleep(3 * nap_us);
    }
    note("result", rank_in(all), size_of(all), total);
    reach("finalize");
    int is_inter = 0;
    MPI_Comm_test_inter(all, &is_inter);
    if (is_inter) {
        MPI_Comm_disconnect(&all);
    }
    MPI_Finalize();
    puts("finalized");
    return 0;
}
