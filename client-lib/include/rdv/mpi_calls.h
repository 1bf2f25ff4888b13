/* How librdvclient drives an MPI that it is not linked with. For those who write a language
 * binding; programs include <rdv/mpi.h>, which also describes what the functions do.
 *
 * Every int that stands for an MPI object is its Fortran handle (MPI_Comm_c2f and the like), or
 * under MPI 5's standard ABI what MPI_Comm_toint and the like give. */
#ifndef RDV_MPI_CALLS_H
#define RDV_MPI_CALLS_H

#include <rdv/rdv.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The size of each `text` buffer below, which comes filled with NULs. */
#define RDV_MPI_TEXT_BYTES 16384

/* Each callback makes the MPI call of its name and returns MPI's error code. The library copies the
 * table, and uses the callbacks until MPI_Finalize, on the threads that call it. */
typedef struct rdv_mpi_calls {
    size_t struct_size;
    /* 0 before MPI_Init and after MPI_Finalize. Nothing else is read then. */
    int running;
    int comm_null;
    int comm_world;
    int comm_self;
    int errors_return;

    int (*get_library_version)(char* text);
    int (*error_string)(int code, char* text);
    int (*comm_rank)(int comm, int* rank);
    int (*comm_size)(int comm, int* size);
    int (*comm_test_inter)(int comm, int* is_inter);
    int (*comm_dup)(int comm, int* copy);
    int (*comm_free)(int comm);
    int (*comm_get_errhandler)(int comm, int* handler);
    int (*comm_set_errhandler)(int comm, int handler);
    int (*errhandler_free)(int handler);
    int (*ibcast)(void* data, int bytes, int root, int comm, int* request);
    /* `all` has `total_bytes`: `bytes` for each rank that sends to it. */
    int (*iallgather)(const void* own, int bytes, void* all, int total_bytes, int comm, int* request);
    /* One MPI_INT under MPI_MIN. */
    int (*iallreduce_min)(const int* own, int* least, int comm, int* request);
    int (*test)(int request, int* done);
    int (*open_port)(char* text);
    int (*close_port)(const char* port);
    /* These two with root 0. */
    int (*comm_accept)(const char* port, int comm, int* inter);
    int (*comm_connect)(const char* port, int comm, int* inter);
    int (*intercomm_merge)(int inter, int high, int* merged);
    /* Arranges that MPI_Finalize begins by calling rdv_mpi_finalizing. */
    int (*watch_finalize)(void);
    /* For any source and tag; only to let MPI make progress. */
    int (*iprobe)(int comm);
    /* With key 0. A table whose struct_size ends before this serves all functions but the two that split. */
    int (*comm_split)(int comm, int color, int* part);
} rdv_mpi_calls;

RDV_API rdv_status rdv_mpi_join(const rdv_mpi_calls* mpi, const char* group, int jobs, int local,
                                const rdv_options* options, int* merged);
RDV_API rdv_status rdv_mpi_accept(const rdv_mpi_calls* mpi, const char* name, int local, const rdv_options* options,
                                  int* inter);
RDV_API rdv_status rdv_mpi_connect(const rdv_mpi_calls* mpi, const char* name, int local, const rdv_options* options,
                                   int* inter);
RDV_API rdv_status rdv_mpi_late_jobs(const rdv_mpi_calls* mpi, const char* group, int merged, int* jobs);
RDV_API rdv_status rdv_mpi_grow(const rdv_mpi_calls* mpi, const char* group, int merged, const rdv_options* options,
                                int* grown);
RDV_API rdv_status rdv_mpi_shrink(const rdv_mpi_calls* mpi, const char* group, int merged, int leaves,
                                  const rdv_options* options, int* rest);
RDV_API rdv_status rdv_mpi_split_by_host(const rdv_mpi_calls* mpi, int comm, int* same_host);
RDV_API rdv_status rdv_mpi_time_left(const char* group, double* group_seconds, double* job_seconds);
RDV_API rdv_status rdv_mpi_device(const rdv_mpi_calls* mpi, int comm, const rdv_options* options, int* device);
RDV_API rdv_status rdv_mpi_check(const char* group);
RDV_API rdv_status rdv_mpi_leave(const char* group);

/* Leaves every group that this process has joined through rdv_mpi_join. */
RDV_API void rdv_mpi_finalizing(void);

#ifdef __cplusplus
}
#endif

#endif
