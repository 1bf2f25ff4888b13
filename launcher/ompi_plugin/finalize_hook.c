/* A plug-in that Open MPI 4 and 5 load into the ranks that rdv starts. No other program ever opens it.
 *
 * MPI_Finalize runs a barrier on each communicator across launches that the program has not freed. That hangs, or
 * dies of SIGPIPE, unless every process holds the same ones. Told that there are none, Open MPI leaves it out.
 *
 * To reorder a graph, the component treematch asks for every rank's node id, and ends the program if it gets none. The
 * client of PMIx 4 cannot tell that id for a rank on another host. Without treematch the ranks keep their order.
 *
 * The types repeat those of Open MPI's opal/mca/mca.h and ompi/mca/hook/hook.h, which few installations have.
 * Open MPI passes over a plug-in whose version numbers are not its own. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef void (*Callback)(void);

typedef struct {
    int mca_version[3];
    char project[16];
    int project_version[3];
    char framework[32];
    int framework_version[3];
    char name[64];
    int version[3];
    Callback open_close_query_register[4];
    int32_t flags;
    char reserved[28];
    uint32_t metadata;
    char reserved_metadata[32];
    Callback before_init_bottom[8];
    Callback init_bottom;
    Callback init_error;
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

/* Open MPI reads the variable when the program makes its first topology. */
static void avoid_treematch_on_pmix_4(void) {
    void* libpmix = dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD);
    const char* (*version)(void) = NULL;
    *(void**)&version = libpmix != NULL ? dlsym(libpmix, "PMIx_Get_version") : NULL;
    if (version != NULL && strstr(version(), "PMIx 4.") != NULL) {
        setenv("OMPI_MCA_topo", "^treematch", 0);
    }
}

HookComponent mca_hook_rdv_component = {
    .mca_version = {2, 1, 0},
    .project = "ompi",
    .framework = "hook",
    .framework_version = {1, 0, 0},
    .name = "rdv",
    .init_bottom = avoid_treematch_on_pmix_4,
    .finalize_top = forget_dynamic_communicators,
};
