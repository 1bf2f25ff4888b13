// Sleeps until SIGUSR1 or a debugger lets it go. With an argument it first forbids tracing.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

volatile sig_atomic_t released;
int riddle;

static void release(int signal) {
    released = signal;
}

static void doze(void) {
    while (!released) {
        usleep(200000);
    }
}

int main(int argc, char** argv) {
    (void)argv;
    prctl(PR_SET_DUMPABLE, argc == 1);
    signal(SIGUSR1, release);
    riddle = 1000 + atoi(getenv("RDV_RANK"));
    printf("process %d dozes\n", (int)getpid());
    doze();
    printf("riddle %d\n", riddle);
    return 0;
}
