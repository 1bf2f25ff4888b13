/* For the compiler's -include. Kills an Open MPI root at the lookup that DIE_AT_EXCHANGE counts from 1, or holds it at
   that of WAIT_AT_EXCHANGE until the file "go" exists.
   A connect takes four: the members, two to find a context, and one to activate it. */
#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>

#include "expect.h"

static int is_set_to(const char* variable, int number) {
    const char* value = getenv(variable);
    return value != NULL && atoi(value) == number;
}

int PMIx_Lookup(void* data, size_t count, void* info, size_t info_count) {
    static int lookups;
    ++lookups;
    if (is_set_to("DIE_AT_EXCHANGE", lookups)) {
        raise(SIGKILL);
    }
    if (is_set_to("WAIT_AT_EXCHANGE", lookups)) {
        wait_for_file("go");
    }
    int (*next)(void*, size_t, void*, size_t) = dlsym(RTLD_NEXT, "PMIx_Lookup");
    return next(data, count, info, info_count);
}
