/* Uses MPI alone, and spawns itself. The first argument says what the parents do:
 *
 *   place (COUNT HOST WDIR)...   one spawn of as many programs, with "-" for no key; all ranks then say where they are
 *   try PROGRAM HOST             a spawn that may fail, and then one that must not
 *   watch HOW                    spawns two children, of which the last does what HOW names
 *   loop COUNT...                spawns COUNT times, says so, and waits for the file "go" and that COUNT; and so on
 *   tree DEPTH                   each world spawns two more, and none disconnects
 */
#include <limits.h>
#include <signal.h>
#include <string.h>

#include "checks.h"

static char* self;

static MPI_Comm spawn(char* role, char* detail, int count) {
    char* arguments[] = {role, detail, NULL};
    MPI_Comm children = MPI_COMM_NULL;
    EXPECT(MPI_Comm_spawn(self, arguments, count, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE) ==
           MPI_SUCCESS);
    return children;
}

static void talk(MPI_Comm other, int is_child) {
    MPI_Comm all = MPI_COMM_NULL;
    MPI_Intercomm_merge(other, is_child, &all);
    check_alltoall(all);
    MPI_Comm_free(&all);
}

static int attribute(int key) {
    int* value = NULL;
    int found = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
    return found ? *value : -1;
}

static void introduce(const char* argument) {
    char host[HOST_NAME_MAX + 1] = "";
    char folder[PATH_MAX] = "";
    EXPECT(gethostname(host, sizeof host - 1) == 0 && getcwd(folder, sizeof folder) != NULL);
    const char* mark = getenv("MARK");
    printf("child|%d|%d|%d|%s|%s|%s|%s\n", rank_in(MPI_COMM_WORLD), attribute(MPI_APPNUM), attribute(MPI_UNIVERSE_SIZE),
           host, folder, argument, mark != NULL ? mark : "");
}

static void place(int count, char** words) {
    enum { most = 8 };
    char* arguments[] = {"introduce", " two  words=", NULL};
    char* programs[most];
    char** argument_lists[most];
    int counts[most];
    MPI_Info infos[most];
    EXPECT(count <= most);
    for (int app = 0; app < count; ++app, words += 3) {
        programs[app] = self;
        argument_lists[app] = arguments;
        counts[app] = atoi(words[0]);
        MPI_Info_create(&infos[app]);
        for (int key = 1; key <= 2; ++key) {
            if (strcmp(words[key], "-") != 0) {
                MPI_Info_set(infos[app], key == 1 ? "host" : "wdir", words[key]);
            }
        }
    }
    MPI_Comm children = MPI_COMM_NULL;
    MPI_Comm_spawn_multiple(count, programs, argument_lists, counts, infos, size_of(MPI_COMM_WORLD) - 1, MPI_COMM_WORLD,
                            &children, MPI_ERRCODES_IGNORE);
    talk(children, 0);
    MPI_Comm_disconnect(&children);
    printf("parent|%d\n", attribute(MPI_UNIVERSE_SIZE));
}

static void try_to_spawn(char* program, char* host) {
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    if (strcmp(host, "-") != 0) {
        MPI_Info_set(info, "host", host);
    }
    MPI_Comm children = MPI_COMM_NULL;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    EXPECT(MPI_Comm_spawn(program, MPI_ARGV_NULL, 2, info, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE) !=
           MPI_SUCCESS);
    children = spawn("child", "talk", 1);
    talk(children, 0);
    MPI_Comm_disconnect(&children);
    puts("got an error, and went on");
}

static void loop(char** counts) {
    for (; *counts != NULL; ++counts) {
        for (int left = atoi(*counts); left > 0; --left) {
            MPI_Comm children = spawn("child", "talk", 1);
            talk(children, 0);
            MPI_Comm_disconnect(&children);
        }
        char gate[64];
        snprintf(gate, sizeof gate, "go%s", *counts);
        printf("spawned %s\n", *counts);
        wait_for_file(gate);
    }
}

/* Returns how many worlds there are from this one down. */
static int grow(int depth) {
    char below[16];
    snprintf(below, sizeof below, "%d", depth - 1);
    MPI_Comm branches[2];
    int worlds = 1;
    for (int branch = 0; depth > 0 && branch < 2; ++branch) {
        branches[branch] = spawn("tree", below, 1);
    }
    for (int branch = 0; depth > 0 && branch < 2; ++branch) {
        int more = 0;
        MPI_Recv(&more, 1, MPI_INT, 0, 0, branches[branch], MPI_STATUS_IGNORE);
        worlds += more;
    }
    return worlds;
}

static void be_child(MPI_Comm parent, const char* how) {
    const int is_last = rank_in(MPI_COMM_WORLD) == size_of(MPI_COMM_WORLD) - 1;
    const char* restarts = getenv("RDV_RESTART_COUNT");
    if (is_last && strcmp(how, "crash") == 0 && restarts != NULL && atoi(restarts) == 0) {
        raise(SIGKILL);
    }
    if (is_last && strcmp(how, "pause") == 0) {
        puts("paused");
        wait_for_file("go");
    }
    talk(parent, 1);
    MPI_Comm_disconnect(&parent);
    if (is_last && strcmp(how, "linger") == 0) {
        wait_for_file("go");
        puts("outlived the parent");
    }
}

int main(int argc, char** argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init(&argc, &argv);
    EXPECT(argc >= 3);
    self = argv[0];
    const char* role = argv[1];
    MPI_Comm parent = MPI_COMM_NULL;
    MPI_Comm_get_parent(&parent);
    if (strcmp(role, "place") == 0) {
        place((argc - 2) / 3, argv + 2);
    } else if (strcmp(role, "introduce") == 0) {
        introduce(argv[2]);
        be_child(parent, "talk");
    } else if (strcmp(role, "child") == 0) {
        be_child(parent, argv[2]);
    } else if (strcmp(role, "try") == 0) {
        try_to_spawn(argv[2], argv[3]);
    } else if (strcmp(role, "watch") == 0) {
        MPI_Comm children = spawn("child", argv[2], 2);
        talk(children, 0);
        MPI_Comm_disconnect(&children);
        puts("disconnected");
    } else if (strcmp(role, "loop") == 0) {
        loop(argv + 2);
    } else if (parent == MPI_COMM_NULL) {
        printf("%d worlds\n", grow(atoi(argv[2])));
    } else {
        const int worlds = grow(atoi(argv[2]));
        MPI_Send(&worlds, 1, MPI_INT, 0, 0, parent);
    }
    return MPI_Finalize();
}
