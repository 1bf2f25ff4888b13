// Sleeps until SIGUSR1 or a debugger lets it go. With "spin" it does not sleep, "secretive" forbids tracing, and
// "blocked" has it wait in the kernel.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

volatile sig_atomic_t released;
int riddle;

static void release(int signal) {
    released = signal;
}

static void doze(int spins) {
    while (!released) {
        if (!spins) {
            usleep(200000);
        }
    }
}

int main(int argc, char** argv) {
    const char* mood = argc > 1 ? argv[1] : "";
    prctl(PR_SET_DUMPABLE, strcmp(mood, "secretive") != 0);
    signal(SIGUSR1, release);
    riddle = 1000 + atoi(getenv("RDV_RANK"));
    printf("process %d dozes\n", (int)getpid());
    if (strcmp(mood, "blocked") == 0 && vfork() == 0) {
        pause();
        _exit(0);
    }
    doze(strcmp(mood, "spin") == 0);
    printf("riddle %d\n", riddle);
    return 0;
}
