/* What the MPI test programs share. */
#pragma once

#include <mpi.h>

#include "expect.h"

static inline int rank_in(MPI_Comm comm) {
    int rank = 0;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static inline int size_of(MPI_Comm comm) {
    int size = 0;
    MPI_Comm_size(comm, &size);
    return size;
}

static inline void check_allreduce(MPI_Comm comm) {
    const long size = size_of(comm);
    long square = (long)(rank_in(comm) + 1) * (rank_in(comm) + 1);
    long sum = 0;
    MPI_Allreduce(&square, &sum, 1, MPI_LONG, MPI_SUM, comm);
    EXPECT(sum == size * (size + 1) * (2 * size + 1) / 6);
}

static inline void check_alltoall(MPI_Comm comm) {
    const int rank = rank_in(comm);
    const int size = size_of(comm);
    int* sent = calloc(2 * (size_t)size, sizeof *sent);
    EXPECT(sent != NULL);
    int* received = sent + size;
    for (int peer = 0; peer < size; ++peer) {
        sent[peer] = rank * size + peer;
    }
    MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, comm);
    for (int peer = 0; peer < size; ++peer) {
        EXPECT(received[peer] == peer * size + rank);
    }
    free(sent);
}

/* A ring that MPI may reorder, for which it asks where every rank runs. */
static inline void check_dist_graph(MPI_Comm comm) {
    const int rank = rank_in(comm);
    const int next = (rank + 1) % size_of(comm);
    const int one = 1;
    MPI_Comm ring = MPI_COMM_NULL;
    MPI_Dist_graph_create(comm, 1, &rank, &one, &next, &one, MPI_INFO_NULL, 1, &ring);
    EXPECT(size_of(ring) == size_of(comm));
    int from = -1;
    int to = -1;
    int weight = 0;
    MPI_Dist_graph_neighbors(ring, 1, &from, &weight, 1, &to, &weight);
    EXPECT(to == (rank_in(ring) + 1) % size_of(ring) && (from + 1) % size_of(ring) == rank_in(ring));
    check_allreduce(ring);
    MPI_Comm_free(&ring);
}
