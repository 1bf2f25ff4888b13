/* Separately launched MPI jobs become one communicator:  mpicc app.c -lrdvclient
 *
 * The functions are collective over the communicator that they take, and every rank gets the same
 * status. `options` may be NULL; those of rank 0 decide how long the job waits. The results are
 * ordinary communicators with the error handler of the one passed in. */
#ifndef RDV_MPI_H
#define RDV_MPI_H

#include <rdv/mpi_glue.h>

/* Waits, asleep, until `jobs` jobs have called it with this `group`, and merges them.
 * Each job's ranks stay together and in order. */
static inline rdv_status rdv_comm_join(const char* group, int jobs, MPI_Comm local, const rdv_options* options,
                                       MPI_Comm* merged) {
    const rdv_mpi_calls mpi = rdv_glue_calls();
    int result = 0;
    const rdv_status status =
        rdv_mpi_join(&mpi, group, jobs, rdv_glue_handle(&mpi, local), options, merged ? &result : NULL);
    return rdv_glue_deliver(status, result, merged);
}

/* Waits for one job that calls rdv_comm_connect with this `name`, and gives an intercommunicator.
 * Either side may come first. Those that wait are served in order of arrival. */
static inline rdv_status rdv_comm_accept(const char* name, MPI_Comm local, const rdv_options* options,
                                         MPI_Comm* inter) {
    const rdv_mpi_calls mpi = rdv_glue_calls();
    int result = 0;
    const rdv_status status = rdv_mpi_accept(&mpi, name, rdv_glue_handle(&mpi, local), options, inter ? &result : NULL);
    return rdv_glue_deliver(status, result, inter);
}

static inline rdv_status rdv_comm_connect(const char* name, MPI_Comm local, const rdv_options* options,
                                          MPI_Comm* inter) {
    const rdv_mpi_calls mpi = rdv_glue_calls();
    int result = 0;
    const rdv_status status =
        rdv_mpi_connect(&mpi, name, rdv_glue_handle(&mpi, local), options, inter ? &result : NULL);
    return rdv_glue_deliver(status, result, inter);
}

/* How many jobs wait to enter a growable group. It costs a small collective and never waits for the
 * server. `merged` is the latest result of rdv_comm_join, rdv_comm_grow or
 * rdv_comm_shrink, or a duplicate of it. */
static inline rdv_status rdv_comm_late_jobs(const char* group, MPI_Comm merged, int* jobs) {
    const rdv_mpi_calls mpi = rdv_glue_calls();
    return rdv_mpi_late_jobs(&mpi, group, rdv_glue_handle(&mpi, merged), jobs);
}

/* Admits the jobs that wait, whose rdv_comm_join then returns. They follow the existing ranks in
 * `grown`, which is a duplicate of `merged` if none waited. `merged` stays usable. */
static inline rdv_status rdv_comm_grow(const char* group, MPI_Comm merged, const rdv_options* options,
                                       MPI_Comm* grown) {
    const rdv_mpi_calls mpi = rdv_glue_calls();
    int result = 0;
    const rdv_status status = rdv_mpi_grow(&mpi, group, rdv_glue_handle(&mpi, merged), options, grown ? &result : NULL);
    return rdv_glue_deliver(status, result, grown);
}

/* Removes from the group each job in which any rank gives a `leaves` that is not 0. Those jobs
 * get MPI_COMM_NULL. The others keep their order in `rest`. RDV_INVALID if no job would stay. */
static inline rdv_status rdv_comm_shrink(const char* group, MPI_Comm merged, int leaves, const rdv_options* options,
                                         MPI_Comm* rest) {
    const rdv_mpi_calls mpi = rdv_glue_calls();
    int result = 0;
    const rdv_status status =
        rdv_mpi_shrink(&mpi, group, rdv_glue_handle(&mpi, merged), leaves, options, rest ? &result : NULL);
    return rdv_glue_deliver(status, result, rest);
}

/* The seconds until a scheduler ends the first of the group's jobs, and until it ends this one: 0 or
 * more, and infinity where no limit is known. Either pointer may be NULL. Not collective; never waits. */
static inline rdv_status rdv_comm_time_left(const char* group, double* group_seconds, double* job_seconds) {
    return rdv_mpi_time_left(group, group_seconds, job_seconds);
}

/* The ranks of `comm` on this rank's host, in their order, whichever jobs they belong to. Needs no server. */
static inline rdv_status rdv_comm_split_by_host(MPI_Comm comm, MPI_Comm* same_host) {
    const rdv_mpi_calls mpi = rdv_glue_calls();
    int result = 0;
    const rdv_status status = rdv_mpi_split_by_host(&mpi, rdv_glue_handle(&mpi, comm), same_host ? &result : NULL);
    return rdv_glue_deliver(status, result, same_host);
}

/* A GPU that no other rank of `comm` gets, as an index into those that this rank sees: pass it to
 * cudaSetDevice or hipSetDevice. RDV_LIMIT if a host has too few. Needs no server. */
static inline rdv_status rdv_comm_device(MPI_Comm comm, const rdv_options* options, int* device) {
    const rdv_mpi_calls mpi = rdv_glue_calls();
    return rdv_mpi_device(&mpi, rdv_glue_handle(&mpi, comm), options, device);
}

/* Under RDV_ON_DEATH_NOTIFY: RDV_GROUP_FAILED once a member has died. Not collective; never waits. */
static inline rdv_status rdv_comm_check(const char* group) {
    return rdv_mpi_check(group);
}

/* Leaves the group now, as MPI_Finalize would later. Collective over this job's ranks. */
static inline rdv_status rdv_comm_leave(const char* group) {
    return rdv_mpi_leave(group);
}

#endif
