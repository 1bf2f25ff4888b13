/* Fills rdv_mpi_calls from the MPI that the program is compiled with. Part of <rdv/mpi.h>:
 * programs use nothing in here directly. */
#ifndef RDV_MPI_GLUE_H
#define RDV_MPI_GLUE_H

#include <string.h>

#include <mpi.h>

#include <rdv/mpi_calls.h>

/* MPI 5's standard ABI has no Fortran handles, and these conversions in their place. */
#ifdef MPI_ABI_VERSION
#define RDV_GLUE_TO_INT(kind, object) MPI_##kind##_toint(object)
#define RDV_GLUE_FROM_INT(kind, handle) MPI_##kind##_fromint(handle)
#else
#define RDV_GLUE_TO_INT(kind, object) MPI_##kind##_c2f(object)
#define RDV_GLUE_FROM_INT(kind, handle) MPI_##kind##_f2c(handle)
#endif

#ifdef __cplusplus
extern "C" {
#endif

static inline int rdv_glue_new_comm(int code, const MPI_Comm* comm, int* handle) {
    if (code == MPI_SUCCESS) {
        *handle = RDV_GLUE_TO_INT(Comm, *comm);
    }
    return code;
}

static inline int rdv_glue_new_request(int code, const MPI_Request* request, int* handle) {
    if (code == MPI_SUCCESS) {
        *handle = RDV_GLUE_TO_INT(Request, *request);
    }
    return code;
}

static inline int rdv_glue_get_library_version(char* text) {
    int length = 0;
    return MPI_Get_library_version(text, &length);
}

static inline int rdv_glue_error_string(int code, char* text) {
    int length = 0;
    return MPI_Error_string(code, text, &length);
}

static inline int rdv_glue_comm_rank(int comm, int* rank) {
    return MPI_Comm_rank(RDV_GLUE_FROM_INT(Comm, comm), rank);
}

static inline int rdv_glue_comm_size(int comm, int* size) {
    return MPI_Comm_size(RDV_GLUE_FROM_INT(Comm, comm), size);
}

static inline int rdv_glue_comm_test_inter(int comm, int* is_inter) {
    return MPI_Comm_test_inter(RDV_GLUE_FROM_INT(Comm, comm), is_inter);
}

static inline int rdv_glue_comm_dup(int comm, int* copy) {
    MPI_Comm result = MPI_COMM_NULL;
    return rdv_glue_new_comm(MPI_Comm_dup(RDV_GLUE_FROM_INT(Comm, comm), &result), &result, copy);
}

static inline int rdv_glue_comm_split(int comm, int color, int* part) {
    MPI_Comm result = MPI_COMM_NULL;
    return rdv_glue_new_comm(MPI_Comm_split(RDV_GLUE_FROM_INT(Comm, comm), color, 0, &result), &result, part);
}

static inline int rdv_glue_comm_free(int comm) {
    MPI_Comm object = RDV_GLUE_FROM_INT(Comm, comm);
    return MPI_Comm_free(&object);
}

static inline int rdv_glue_comm_get_errhandler(int comm, int* handler) {
    MPI_Errhandler result = MPI_ERRHANDLER_NULL;
    const int code = MPI_Comm_get_errhandler(RDV_GLUE_FROM_INT(Comm, comm), &result);
    if (code == MPI_SUCCESS) {
        *handler = RDV_GLUE_TO_INT(Errhandler, result);
    }
    return code;
}

static inline int rdv_glue_comm_set_errhandler(int comm, int handler) {
    return MPI_Comm_set_errhandler(RDV_GLUE_FROM_INT(Comm, comm), RDV_GLUE_FROM_INT(Errhandler, handler));
}

static inline int rdv_glue_errhandler_free(int handler) {
    MPI_Errhandler object = RDV_GLUE_FROM_INT(Errhandler, handler);
    return MPI_Errhandler_free(&object);
}

static inline int rdv_glue_ibcast(void* data, int bytes, int root, int comm, int* request) {
    MPI_Request result = MPI_REQUEST_NULL;
    return rdv_glue_new_request(MPI_Ibcast(data, bytes, MPI_BYTE, root, RDV_GLUE_FROM_INT(Comm, comm), &result),
                                &result, request);
}

static inline int rdv_glue_iallgather(const void* own, int bytes, void* all, int total_bytes, int comm, int* request) {
    MPI_Request result = MPI_REQUEST_NULL;
    const int code = MPI_Iallgather(own, bytes, MPI_BYTE, all, bytes, MPI_BYTE, RDV_GLUE_FROM_INT(Comm, comm), &result);
    (void)total_bytes;
    return rdv_glue_new_request(code, &result, request);
}

static inline int rdv_glue_iallreduce_min(const int* own, int* least, int comm, int* request) {
    MPI_Request result = MPI_REQUEST_NULL;
    const int code = MPI_Iallreduce(own, least, 1, MPI_INT, MPI_MIN, RDV_GLUE_FROM_INT(Comm, comm), &result);
    return rdv_glue_new_request(code, &result, request);
}

static inline int rdv_glue_test(int request, int* done) {
    MPI_Request object = RDV_GLUE_FROM_INT(Request, request);
    MPI_Status status;
    return MPI_Test(&object, done, &status);
}

static inline int rdv_glue_iprobe(int comm) {
    int found = 0;
    MPI_Status status;
    return MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, RDV_GLUE_FROM_INT(Comm, comm), &found, &status);
}

static inline int rdv_glue_open_port(char* text) {
    return MPI_Open_port(MPI_INFO_NULL, text);
}

static inline int rdv_glue_close_port(const char* port) {
    return MPI_Close_port(port);
}

static inline int rdv_glue_comm_accept(const char* port, int comm, int* inter) {
    MPI_Comm result = MPI_COMM_NULL;
    return rdv_glue_new_comm(MPI_Comm_accept(port, MPI_INFO_NULL, 0, RDV_GLUE_FROM_INT(Comm, comm), &result), &result,
                             inter);
}

static inline int rdv_glue_comm_connect(const char* port, int comm, int* inter) {
    MPI_Comm result = MPI_COMM_NULL;
    return rdv_glue_new_comm(MPI_Comm_connect(port, MPI_INFO_NULL, 0, RDV_GLUE_FROM_INT(Comm, comm), &result), &result,
                             inter);
}

static inline int rdv_glue_intercomm_merge(int inter, int high, int* merged) {
    MPI_Comm result = MPI_COMM_NULL;
    return rdv_glue_new_comm(MPI_Intercomm_merge(RDV_GLUE_FROM_INT(Comm, inter), high, &result), &result, merged);
}

static inline int rdv_glue_on_finalize(MPI_Comm comm, int key, void* value, void* state) {
    (void)comm;
    (void)key;
    (void)value;
    (void)state;
    rdv_mpi_finalizing();
    return MPI_SUCCESS;
}

static inline int rdv_glue_watch_finalize(void) {
    int key = MPI_KEYVAL_INVALID;
    int code = MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, rdv_glue_on_finalize, &key, NULL);
    if (code == MPI_SUCCESS) {
        code = MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
        MPI_Comm_free_keyval(&key);
    }
    return code;
}

static inline rdv_mpi_calls rdv_glue_calls(void) {
    rdv_mpi_calls mpi;
    int initialized = 0;
    int finalized = 0;
    memset(&mpi, 0, sizeof mpi);
    mpi.struct_size = sizeof mpi;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (!initialized || finalized) {
        return mpi;
    }
    mpi.running = 1;
    mpi.comm_null = RDV_GLUE_TO_INT(Comm, MPI_COMM_NULL);
    mpi.comm_world = RDV_GLUE_TO_INT(Comm, MPI_COMM_WORLD);
    mpi.comm_self = RDV_GLUE_TO_INT(Comm, MPI_COMM_SELF);
    mpi.errors_return = RDV_GLUE_TO_INT(Errhandler, MPI_ERRORS_RETURN);
    mpi.get_library_version = rdv_glue_get_library_version;
    mpi.error_string = rdv_glue_error_string;
    mpi.comm_rank = rdv_glue_comm_rank;
    mpi.comm_size = rdv_glue_comm_size;
    mpi.comm_test_inter = rdv_glue_comm_test_inter;
    mpi.comm_dup = rdv_glue_comm_dup;
    mpi.comm_free = rdv_glue_comm_free;
    mpi.comm_get_errhandler = rdv_glue_comm_get_errhandler;
    mpi.comm_set_errhandler = rdv_glue_comm_set_errhandler;
    mpi.errhandler_free = rdv_glue_errhandler_free;
    mpi.ibcast = rdv_glue_ibcast;
    mpi.iallgather = rdv_glue_iallgather;
    mpi.iallreduce_min = rdv_glue_iallreduce_min;
    mpi.test = rdv_glue_test;
    mpi.open_port = rdv_glue_open_port;
    mpi.close_port = rdv_glue_close_port;
    mpi.comm_accept = rdv_glue_comm_accept;
    mpi.comm_connect = rdv_glue_comm_connect;
    mpi.intercomm_merge = rdv_glue_intercomm_merge;
    mpi.watch_finalize = rdv_glue_watch_finalize;
    mpi.iprobe = rdv_glue_iprobe;
    mpi.comm_split = rdv_glue_comm_split;
    return mpi;
}

/* Open MPI aborts if a handle is converted while it is not running. */
static inline int rdv_glue_handle(const rdv_mpi_calls* mpi, MPI_Comm comm) {
    return mpi->running ? RDV_GLUE_TO_INT(Comm, comm) : 0;
}

static inline rdv_status rdv_glue_deliver(rdv_status status, int handle, MPI_Comm* comm) {
    if (status == RDV_OK && comm) {
        *comm = RDV_GLUE_FROM_INT(Comm, handle);
    }
    return status;
}

#ifdef __cplusplus
}
#endif

#endif
