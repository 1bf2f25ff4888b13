/* Uses MPI alone. The last rank does what the argument names, while the others wait for it in MPI.
 * With "pause" it says so and waits for the file "go". */
#include <signal.h>
#include <string.h>

#include "checks.h"

static void misbehave(const char* how) {
    if (strcmp(how, "abort") == 0) {
        MPI_Abort(MPI_COMM_WORLD, 7);
    } else if (strcmp(how, "crash") == 0) {
        raise(SIGKILL);
    } else if (strcmp(how, "exit") == 0) {
        exit(0);
    } else if (strcmp(how, "pause") == 0) {
        puts("paused");
        fflush(stdout);
        wait_for_file("go");
    }
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    EXPECT(argc == 2);
    check_allreduce(MPI_COMM_WORLD);
    if (rank_in(MPI_COMM_WORLD) == size_of(MPI_COMM_WORLD) - 1) {
        misbehave(argv[1]);
    }
    check_allreduce(MPI_COMM_WORLD);
    return MPI_Finalize();
}
