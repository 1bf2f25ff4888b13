/* usage: run_saver STATUS
 * Computes until any rank gets SIGTERM or SIGUSR1. Then all take their time to save, finalize, and exit with STATUS. */
#include <signal.h>

#include "checks.h"

static volatile sig_atomic_t is_told;

static void note_signal(int number) {
    is_told = number;
}

static void say(const char* word) {
    puts(word);
    fflush(stdout);
}

int main(int argc, char** argv) {
    EXPECT(argc == 2);
    const struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    MPI_Init(&argc, &argv);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    say("computing");
    for (int any_is_told = 0; !any_is_told; usleep(10000)) {
        const int own = is_told;
        MPI_Allreduce(&own, &any_is_told, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    usleep(500000);
    say("saved");
    MPI_Finalize();
    say("finalized");
    return (int)strtol(argv[1], NULL, 10);
}
