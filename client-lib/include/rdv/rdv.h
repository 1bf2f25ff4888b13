/* librdvclient without MPI: names, fences and groups. <rdv/mpi.h> adds communicators.
 *
 * Every function may be called from any thread. Outputs are written only on success.
 * A forked child cannot use its parent's handles, and may open its own. */
#ifndef RDV_RDV_H
#define RDV_RDV_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RDV_API __attribute__((visibility("default")))

typedef enum rdv_status {
    RDV_OK = 0,
    RDV_INVALID = 1, /* a bad argument or environment variable */
    RDV_NOT_FOUND = 2,
    RDV_EXISTS = 3,
    RDV_TIMED_OUT = 4,
    RDV_CANCELLED = 5,
    RDV_MISMATCH = 6, /* the callers disagree on a size, an index, a rank or their MPI */
    RDV_GROUP_FULL = 7,
    RDV_GROUP_ENDED = 8, /* the caller is a straggler from a group that has ended */
    RDV_GROUP_FAILED = 9,
    RDV_PEER_GONE = 10,
    RDV_LIMIT = 11,
    RDV_STORAGE = 12, /* the server could not store the change, and did not make it */
    RDV_STOPPED = 13,
    RDV_HISTORY_DROPPED = 14,
    RDV_UNSUPPORTED = 15,
    RDV_BAD_URI = 16,
    RDV_DENIED = 17,
    RDV_MPI = 18,
    RDV_SYSTEM = 19
} rdv_status;

/* This thread's last failure, in words. Valid until its next failure; empty before the first. */
RDV_API const char* rdv_last_error(void);

/* "TIMED_OUT" for RDV_TIMED_OUT, and so on. */
RDV_API const char* rdv_status_name(int status);

RDV_API const char* rdv_version(void);

/* ---- Options */

/* What happens to this process when another member of its group dies. */
enum {
    RDV_ON_DEATH_DEFAULT = 0, /* as the variable RDV_ON_DEATH says ("end" or "notify"), else END */
    RDV_ON_DEATH_END = 1,     /* SIGTERM, and SIGKILL two seconds later */
    RDV_ON_DEATH_NOTIFY = 2   /* nothing: see death_handler, rdv_group_check and rdv_comm_check */
};

#define RDV_NO_WAIT 0.001
#define RDV_NO_TIMEOUT (-1.0)

/* Start from RDV_OPTIONS_INIT. In every field but the first, zero asks for the default. */
typedef struct rdv_options {
    size_t struct_size;

    /* Bounds the wait for other jobs. Default: the variable RDV_TIMEOUT, else RDV_NO_TIMEOUT. */
    double timeout_seconds;
    /* The waiting thread calls this at least ten times a second. A result other than 0 ends the wait with
     * RDV_CANCELLED. */
    int (*interrupted)(void* context);
    /* Passed to `interrupted` and `death_handler`. */
    void* context;

    /* Called once, on a thread of its own, if the group fails under RDV_ON_DEATH_NOTIFY. */
    void (*death_handler)(const char* message, void* context);
    /* Jobs are ordered by index. Default: the variable RDV_INDEX, else the scheduler's array index. */
    int64_t index;
    /* Once `min_jobs` wait, the group starts this much later with those that have come. */
    double last_call_seconds;
    int min_jobs;
    /* Set this to give an `index` of 0, which otherwise asks for the default. */
    int has_index;
    /* Jobs that come after the start wait for rdv_comm_grow. Needs `min_jobs`. */
    int growable;
    int on_death;

    /* Prints no progress on stderr. */
    int quiet;
    /* Lets rdv_comm_device give one GPU to several ranks. */
    int share_devices;
} rdv_options;

#define RDV_OPTIONS_INIT                                                                                               \
    { sizeof(rdv_options), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }

/* ---- Clients */

/* One lease on the server. What it owns goes when it is closed or its process ends. */
typedef struct rdv_client rdv_client;

/* `uri` is a URI or its file's path; NULL means the variable RDV_URI. Does not wait for the server. */
RDV_API rdv_status rdv_client_open(const char* uri, rdv_client** client);

/* No call on `client` may be in progress. Its lease lasts until its groups have been left too. */
RDV_API void rdv_client_close(rdv_client* client);

/* ---- Names: UTF-8 text. Those that begin with "rdv/" are reserved. */

enum {
    RDV_PUBLISH_PERSISTENT = 1, /* outlives the client */
    RDV_PUBLISH_REPLACE = 2,
    RDV_LOOKUP_WAIT = 4,
    RDV_LOOKUP_TAKE = 8 /* removes the name; exactly one taker gets the value */
};

/* RDV_EXISTS if the name is taken. */
RDV_API rdv_status rdv_publish(rdv_client* client, const char* name, const void* value, size_t size, int flags,
                               const rdv_options* options);

/* `*value` is followed by a NUL that `*size` does not count; release it with rdv_free. `size` may be
 * NULL. RDV_NOT_FOUND if the name is absent and RDV_LOOKUP_WAIT is not set. */
RDV_API rdv_status rdv_lookup(rdv_client* client, const char* name, int flags, const rdv_options* options, char** value,
                              size_t* size);

RDV_API rdv_status rdv_unpublish(rdv_client* client, const char* name, const rdv_options* options);

RDV_API void rdv_free(void* value);

/* ---- Fences */

/* What the participants of a fence brought, in rank order. */
typedef struct rdv_entries rdv_entries;

#define RDV_ANY_RANK (-1)

/* Waits until `participants` have entered. `rank` is 0 to participants-1, or RDV_ANY_RANK in all of
 * them, which numbers them by arrival. `entries` may be NULL. */
RDV_API rdv_status rdv_fence(rdv_client* client, const char* name, int participants, int rank, const void* data,
                             size_t size, const rdv_options* options, rdv_entries** entries);

RDV_API int rdv_entries_count(const rdv_entries* entries);

/* Followed by a NUL that `*size` does not count. NULL if there is no such rank. `size` may be NULL. */
RDV_API const char* rdv_entries_get(const rdv_entries* entries, int rank, size_t* size);

RDV_API void rdv_entries_free(rdv_entries* entries);

/* ---- Groups */

/* This job's seat in a sealed group. */
typedef struct rdv_group rdv_group;

/* Waits until `jobs` jobs have come. One process calls it for a job of `ranks` ranks.
 * From then on, a process that ends without rdv_group_leave or exit status 0 has died. */
RDV_API rdv_status rdv_group_join(rdv_client* client, const char* name, int jobs, int ranks, const rdv_options* options,
                                  rdv_group** group);

RDV_API int rdv_group_jobs(const rdv_group* group);

/* This job's place, from 0. */
RDV_API int rdv_group_position(const rdv_group* group);

/* The number of ranks in the jobs before `position`, which may be 0 to rdv_group_jobs; else -1. */
RDV_API int rdv_group_first_rank(const rdv_group* group, int position);

/* A fence of all the group's jobs, with the entries in order of position. */
RDV_API rdv_status rdv_group_fence(rdv_group* group, const void* data, size_t size, const rdv_options* options,
                                   rdv_entries** entries);

/* RDV_GROUP_FAILED once the group is known to have failed. Never waits. */
RDV_API rdv_status rdv_group_check(const rdv_group* group);

/* Leaves and releases `group`. A `failure` that is not NULL fails the group, with that reason. */
RDV_API void rdv_group_leave(rdv_group* group, const char* failure);

#ifdef __cplusplus
}
#endif

#endif
