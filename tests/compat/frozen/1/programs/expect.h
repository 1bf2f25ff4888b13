/* What all test programs share. checks.h adds what needs MPI. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define EXPECT(condition)                                                                                              \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #condition);                                   \
            exit(1);                                                                                                   \
        }                                                                                                              \
    } while (0)

static inline void wait_for_file(const char* path) {
    while (access(path, F_OK) != 0) {
        usleep(10000);
    }
}
