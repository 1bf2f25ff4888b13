/* Writes what this rank of Open MPI gives PMIx for other hosts to read, as "KEY HEX", to the file endpoints.RANK.
 * Through mpirun the ranks' lines would mix. Link it with -rdynamic. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>

pmix_status_t PMIx_Put(pmix_scope_t scope, const char key[], pmix_value_t* value) {
    if ((scope == PMIX_REMOTE || scope == PMIX_GLOBAL) && value->type == PMIX_BYTE_OBJECT) {
        char name[64];
        snprintf(name, sizeof name, "endpoints.%s", getenv("PMIX_RANK"));
        FILE* file = fopen(name, "a");
        if (file == NULL) {
            return PMIX_ERROR;
        }
        fprintf(file, "%s ", key);
        for (size_t i = 0; i < value->data.bo.size; ++i) {
            fprintf(file, "%02x", (unsigned char)value->data.bo.bytes[i]);
        }
        fputc('\n', file);
        fclose(file);
    }
    pmix_status_t (*put)(pmix_scope_t, const char*, pmix_value_t*) =
        dlsym(dlopen("libpmix.so.2", RTLD_LAZY), "PMIx_Put");
    return put(scope, key, value);
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    return MPI_Finalize();
}
