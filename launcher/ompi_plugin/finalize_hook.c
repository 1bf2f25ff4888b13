/* A plug-in that Open MPI 4 and 5 load into the ranks that rdv starts. No other program ever opens it.
 *
 * MPI_Finalize runs a barrier on each communicator across launches that the program has not freed. That hangs, or
 * dies of SIGPIPE, unless every process holds the same ones. Told that there are none, Open MPI leaves it out.
 *
 * The type repeats that of Open MPI's ompi/mca/hook/hook.h. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

#include "component.h"

typedef struct {
    Component base;
    Callback around_init[10];
    Callback finalize_top;
    Callback finalize_bottom;
} HookComponent;

static void forget_dynamic_communicators(void) {
    /* The caller is libmpi, which an interpreter may keep out of the global scope. */
    Dl_info caller;
    void* libmpi =
        dladdr(__builtin_return_address(0), &caller) ? dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    int* count = dlsym(libmpi != NULL ? libmpi : RTLD_DEFAULT, "ompi_comm_num_dyncomm");
    if (count != NULL) {
        *count = 0;
    }
}

HookComponent mca_hook_rdv_component = {
    .base = {.mca_version = {2, 1, 0},
             .project = "ompi",
             .framework = "hook",
             .framework_version = {1, 0, 0},
             .name = "rdv"},
    .finalize_top = forget_dynamic_communicators,
};
