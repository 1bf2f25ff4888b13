/* A program that knows nothing of rdv, and uses MPI's own ports and service names. See main for its roles. */
#include <string.h>

#include "checks.h"

enum { messages = 200 };

static char port[MPI_MAX_PORT_NAME];

static void offer(MPI_Info info) {
    if (rank_in(MPI_COMM_WORLD) == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name("service", info, port);
        printf("published %s\n", port);
    }
}

static void withdraw(void) {
    if (rank_in(MPI_COMM_WORLD) == 0) {
        MPI_Unpublish_name("service", MPI_INFO_NULL, port);
        MPI_Close_port(port);
    }
}

static MPI_Comm dial(MPI_Comm local) {
    MPI_Comm inter;
    if (rank_in(local) == 0) {
        MPI_Lookup_name("service", MPI_INFO_NULL, port);
    }
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, local, &inter);
    return inter;
}

static MPI_Comm answer(MPI_Comm local) {
    MPI_Comm inter;
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, local, &inter);
    return inter;
}

static MPI_Comm merged(MPI_Comm inter, int high) {
    MPI_Comm all;
    MPI_Intercomm_merge(inter, high, &all);
    return all;
}

static void check_and_show(MPI_Comm all) {
    check_alltoall(all);
    printf("rank %d of %d\n", rank_in(all), size_of(all));
}

/* All that have come accept the next connector together. Nothing is freed. */
static void take_in(MPI_Comm all, int missing) {
    for (; missing > 0; --missing) {
        all = merged(answer(all), 0);
        int still_missing = missing - 1;
        MPI_Bcast(&still_missing, 1, MPI_INT, 0, all);
    }
    check_and_show(all);
}

static void be_taken_in(void) {
    MPI_Comm all = merged(dial(MPI_COMM_WORLD), 1);
    int missing;
    MPI_Bcast(&missing, 1, MPI_INT, 0, all);
    take_in(all, missing);
}

static void manage(int rounds) {
    for (int round = 1; round <= rounds; ++round) {
        MPI_Comm workers[3] = {answer(MPI_COMM_WORLD), answer(MPI_COMM_WORLD), answer(MPI_COMM_WORLD)};
        for (int task = 0; task < 3 * messages; ++task) {
            int result;
            MPI_Sendrecv(&task, 1, MPI_INT, 0, 0, &result, 1, MPI_INT, 0, 0, workers[task % 3], MPI_STATUS_IGNORE);
            EXPECT(result == task * task);
        }
        for (int worker = 0; worker < 3; ++worker) {
            MPI_Comm_disconnect(&workers[worker]);
        }
        printf("round %d done\n", round);
    }
}

static void work(void) {
    MPI_Comm master = dial(MPI_COMM_WORLD);
    for (int count = 0; count < messages; ++count) {
        int task;
        MPI_Recv(&task, 1, MPI_INT, 0, 0, master, MPI_STATUS_IGNORE);
        task *= task;
        MPI_Send(&task, 1, MPI_INT, 0, 0, master);
    }
    MPI_Comm_disconnect(&master);
}

/* Only the two roots connect; the other ranks first meet in MPI_Intercomm_create. */
static void introduce(int connects) {
    MPI_Comm roots = MPI_COMM_NULL;
    MPI_Comm inter;
    if (rank_in(MPI_COMM_WORLD) == 0) {
        roots = merged(connects ? dial(MPI_COMM_SELF) : answer(MPI_COMM_SELF), connects);
    }
    MPI_Intercomm_create(MPI_COMM_WORLD, 0, roots, !connects, 7, &inter);
    check_and_show(merged(inter, connects));
}

static void use_names(const char* key, const char* value) {
    char found[MPI_MAX_PORT_NAME];
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    EXPECT(MPI_Lookup_name("service", MPI_INFO_NULL, found) == MPI_ERR_NAME);
    EXPECT(MPI_Unpublish_name("service", MPI_INFO_NULL, "port") == MPI_ERR_SERVICE);
    offer(info);
    EXPECT(MPI_Publish_name("service", info, "another") != MPI_SUCCESS);
    EXPECT(MPI_Lookup_name("service", MPI_INFO_NULL, found) == MPI_SUCCESS && !strcmp(found, port));
}

static void check_and_part(MPI_Comm inter, int high) {
    MPI_Comm all = merged(inter, high);
    check_and_show(all);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&inter);
}

static void spawn(char* program) {
    char* arguments[] = {"child", NULL};
    MPI_Comm children;
    MPI_Comm_spawn(program, arguments, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    check_and_part(children, 0);
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    setvbuf(stdout, NULL, _IOLBF, 0);
    const char* role = argv[1];
    if (!strcmp(role, "host")) { /* host CONNECTORS FILE_TO_WAIT_FOR */
        offer(MPI_INFO_NULL);
        wait_for_file(argv[3]);
        take_in(MPI_COMM_WORLD, atoi(argv[2]));
        withdraw();
    } else if (!strcmp(role, "guest")) {
        be_taken_in();
    } else if (!strcmp(role, "master")) { /* master ROUNDS */
        offer(MPI_INFO_NULL);
        manage(atoi(argv[2]));
        withdraw();
    } else if (!strcmp(role, "worker")) {
        work();
    } else if (!strcmp(role, "inviter")) {
        offer(MPI_INFO_NULL);
        introduce(0);
    } else if (!strcmp(role, "invited")) {
        introduce(1);
    } else if (!strcmp(role, "names")) { /* names INFO_KEY INFO_VALUE FILE_TO_WAIT_FOR */
        use_names(argv[2], argv[3]);
        wait_for_file(argv[4]);
    } else if (!strcmp(role, "parent")) { /* parent PROGRAM */
        spawn(argv[2]);
    } else {
        MPI_Comm parent;
        MPI_Comm_get_parent(&parent);
        check_and_part(parent, 1);
    }
    MPI_Finalize();
    return 0;
}
