/* Says that it runs, and when by the monotonic clock, and then waits to be ended. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

int main(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("running at %lld\n", now.tv_sec * 1000000000LL + now.tv_nsec);
    fflush(stdout);
    return pause();
}
