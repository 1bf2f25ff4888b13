/* Prints a line with the C library's own buffering, and is killed before anything flushes it. */
#include <signal.h>
#include <stdio.h>

int main(void) {
    puts("last words");
    return raise(SIGKILL);
}
