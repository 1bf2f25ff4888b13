/* Prints what this rank of Open MPI gives PMIx for other hosts to read, as "RANK KEY HEX". Link it with -rdynamic. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>

pmix_status_t PMIx_Put(pmix_scope_t scope, const char key[], pmix_value_t* value) {
    if ((scope == PMIX_REMOTE || scope == PMIX_GLOBAL) && value->type == PMIX_BYTE_OBJECT) {
        /* One write, so that the lines of several ranks do not mix. */
        static char line[1 << 16];
        setvbuf(stdout, line, _IOFBF, sizeof line);
        printf("%s %s ", getenv("PMIX_RANK"), key);
        for (size_t i = 0; i < value->data.bo.size; ++i) {
            printf("%02x", (unsigned char)value->data.bo.bytes[i]);
        }
        putchar('\n');
        fflush(stdout);
    }
    pmix_status_t (*put)(pmix_scope_t, const char*, pmix_value_t*) =
        dlsym(dlopen("libpmix.so.2", RTLD_LAZY), "PMIx_Put");
    return put(scope, key, value);
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    return MPI_Finalize();
}
