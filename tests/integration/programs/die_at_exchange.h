/* For the compiler's -include. Kills an Open MPI root at the lookup that DIE_AT_EXCHANGE counts from 1.
   A connect takes four: the members, two to find a context, and one to activate it. */
#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>

int PMIx_Lookup(void* data, size_t count, void* info, size_t info_count) {
    static int lookups;
    const char* fatal = getenv("DIE_AT_EXCHANGE");
    if (fatal != NULL && ++lookups == atoi(fatal)) {
        raise(SIGKILL);
    }
    int (*next)(void*, size_t, void*, size_t) = dlsym(RTLD_NEXT, "PMIx_Lookup");
    return next(data, count, info, info_count);
}
