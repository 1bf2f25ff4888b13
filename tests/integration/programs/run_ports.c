/* Uses MPI alone, with one published port. The first argument is the role:
 *   gather N    accepts N jobs one by one into a growing communicator; like many programs, it frees none
 *   join N      is one of those
 *   master N    serves N workers one after the other
 *   worker      answers the master's messages
 *   greet       accepts one job, and says nothing to it
 *   stay        does that, and then waits for the file "go"
 *   visit       connects, and disconnects at once
 *   advertise   publishes a made-up port, which any MPI can
 *   intrude     tries that under a name that rdv has reserved
 *   lookup      prints the port, if there is one */
#include <string.h>

#include "checks.h"

enum { messages = 200 };
static const char* const service = "ocean";

static int is_root(void) {
    return rank_in(MPI_COMM_WORLD) == 0;
}

static void publish(char* port) {
    if (is_root()) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name(service, MPI_INFO_NULL, port);
        puts("published");
    }
}

static void withdraw(char* port) {
    if (is_root()) {
        MPI_Unpublish_name(service, MPI_INFO_NULL, port);
        MPI_Close_port(port);
    }
}

static MPI_Comm connect_to_service(char* port) {
    if (is_root()) {
        MPI_Lookup_name(service, MPI_INFO_NULL, port);
        puts("connecting");
    }
    MPI_Comm inter = MPI_COMM_NULL;
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter);
    return inter;
}

static MPI_Comm merge(MPI_Comm inter, int is_newcomer, int* joined) {
    MPI_Comm merged = MPI_COMM_NULL;
    MPI_Intercomm_merge(inter, is_newcomer, &merged);
    ++*joined;
    MPI_Bcast(joined, 1, MPI_INT, 0, merged);
    return merged;
}

static void accept_until(int jobs, int joined, MPI_Comm all, const char* port) {
    while (joined < jobs) {
        MPI_Comm inter = MPI_COMM_NULL;
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, all, &inter);
        all = merge(inter, 0, &joined);
    }
    check_allreduce(all);
    check_alltoall(all);
    printf("merged %d ranks\n", size_of(all));
}

static void serve(const char* port) {
    MPI_Comm worker = MPI_COMM_NULL;
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &worker);
    for (int question = 0; question < messages; ++question) {
        int answer = 0;
        MPI_Sendrecv(&question, 1, MPI_INT, 0, 0, &answer, 1, MPI_INT, 0, 0, worker, MPI_STATUS_IGNORE);
        EXPECT(answer == -question);
    }
    MPI_Comm_disconnect(&worker);
}

static void work(MPI_Comm master) {
    for (int expected = 0; expected < messages; ++expected) {
        int question = 0;
        MPI_Recv(&question, 1, MPI_INT, 0, 0, master, MPI_STATUS_IGNORE);
        question = -question;
        MPI_Send(&question, 1, MPI_INT, 0, 0, master);
    }
    MPI_Comm_disconnect(&master);
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    EXPECT(argc > 1);
    const int count = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;
    char port[MPI_MAX_PORT_NAME] = "";
    if (strcmp(argv[1], "gather") == 0) {
        publish(port);
        accept_until(count, 0, MPI_COMM_WORLD, port);
        withdraw(port);
    } else if (strcmp(argv[1], "join") == 0) {
        int joined = 0;
        MPI_Comm all = merge(connect_to_service(port), 1, &joined);
        accept_until(count, joined, all, port);
    } else if (strcmp(argv[1], "master") == 0) {
        publish(port);
        for (int served = 1; served <= count; ++served) {
            serve(port);
            printf("served %d\n", served);
        }
        withdraw(port);
    } else if (strcmp(argv[1], "worker") == 0) {
        work(connect_to_service(port));
    } else if (strcmp(argv[1], "greet") == 0 || strcmp(argv[1], "stay") == 0) {
        MPI_Comm guest = MPI_COMM_NULL;
        publish(port);
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &guest);
        if (strcmp(argv[1], "stay") == 0) {
            wait_for_file("go");
        }
    } else if (strcmp(argv[1], "visit") == 0) {
        MPI_Comm host = connect_to_service(port);
        MPI_Comm_disconnect(&host);
        puts("disconnected");
    } else if (strcmp(argv[1], "advertise") == 0) {
        MPI_Publish_name(service, MPI_INFO_NULL, "tag#0$made#up$");
    } else if (strcmp(argv[1], "intrude") == 0) {
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
        EXPECT(MPI_Publish_name("rdv/job/7", MPI_INFO_NULL, "tag#0$made#up$") != MPI_SUCCESS);
        EXPECT(MPI_Unpublish_name("rdv/job/7", MPI_INFO_NULL, "tag#0$made#up$") != MPI_SUCCESS);
    } else {
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
        puts(MPI_Lookup_name(service, MPI_INFO_NULL, port) == MPI_SUCCESS ? port : "not found");
    }
    return MPI_Finalize();
}
