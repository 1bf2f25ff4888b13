// Spawns one task for each argument, and disconnects from it. The task then ends as the argument says. One whose
// argument is "connected" crashes while its parent still waits for it.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int be_task(MPI_Comm parent, const char* fate) {
    int pid = getpid();
    if (strcmp(fate, "connected") == 0) {
        (void)raise(SIGKILL);
    }
    MPI_Send(&pid, 1, MPI_INT, 0, 0, parent);
    MPI_Comm_disconnect(&parent);
    if (strcmp(fate, "abort") == 0) {
        MPI_Abort(MPI_COMM_WORLD, 3);
    } else if (strcmp(fate, "crash") == 0) {
        (void)raise(SIGKILL);
    }
    MPI_Finalize();
    return strcmp(fate, "status") == 0;
}

int main(int argc, char** argv) {
    MPI_Comm link = MPI_COMM_NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&link);
    if (link != MPI_COMM_NULL) {
        return be_task(link, argv[1]);
    }
    for (int i = 1; i < argc; ++i) {
        int pid = 0;
        MPI_Comm_spawn(argv[0], (char*[]){argv[i], NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &link,
                       MPI_ERRCODES_IGNORE);
        MPI_Recv(&pid, 1, MPI_INT, 0, 0, link, MPI_STATUS_IGNORE);
        MPI_Comm_disconnect(&link);
    }
    while (access("finish", F_OK) != 0) {
        usleep(50000);
    }
    puts("outlived them");
    return MPI_Finalize();
}
