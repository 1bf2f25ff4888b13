// Counts primes, and goes on when ranks or whole hosts die: the survivors shrink their communicator, spawn
// replacements, and repeat the round that failed. It uses ULFM, the fault tolerance of Open MPI 5, and nothing of
// rdv's.
//
//   mpicc surviving.c -o surviving
//   rdv submit --jobs 4 --spares 1 --tolerate ranks -- ./surviving 4 1000
//
// The arguments are the number of ranks to keep up, and a pause in milliseconds after each round, which leaves time to
// kill something.
#define _POSIX_C_SOURCE 199309L
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// This needs mpi.h.
#include <mpi-ext.h>

enum { ROUNDS = 20, NUMBERS_PER_ROUND = 5000 };

// The state of the work. Every rank has all of it, and no field ever shrinks, so a newcomer takes the largest values.
enum { ROUND, PRIMES, FIELDS };

static int is_prime(int number) {
    for (int divisor = 2; divisor * divisor <= number; ++divisor) {
        if (number % divisor == 0) {
            return 0;
        }
    }
    return number > 1;
}

// Returns whether all ranks are alive and have succeeded. They all get the same answer.
static int all_agree(MPI_Comm comm, int succeeded) {
    if (!succeeded) {
        // Others may be waiting for this rank.
        MPIX_Comm_revoke(comm);
    }
    return MPIX_Comm_agree(comm, &succeeded) == MPI_SUCCESS && succeeded;
}

// Changes the state only if the round has succeeded everywhere. The last round prints the result.
static int do_round(MPI_Comm comm, int state[FIELDS]) {
    int rank = 0;
    int size = 0;
    int known[FIELDS] = {0};
    int own = 0;
    int found = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    int succeeded = MPI_Allreduce(state, known, FIELDS, MPI_INT, MPI_MAX, comm) == MPI_SUCCESS;
    for (int offset = rank; offset < NUMBERS_PER_ROUND; offset += size) {
        own += is_prime(known[ROUND] * NUMBERS_PER_ROUND + offset);
    }
    succeeded = succeeded && MPI_Allreduce(&own, &found, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS;
    if (succeeded && rank == 0 && known[ROUND] == ROUNDS) {
        printf("%d ranks found %d primes below %d\n", size, known[PRIMES], ROUNDS * NUMBERS_PER_ROUND);
    } else if (succeeded && rank == 0) {
        printf("round %d on %d ranks\n", known[ROUND], size);
    }
    fflush(stdout);
    if (!all_agree(comm, succeeded)) {
        return 0;
    }
    state[ROUND] = known[ROUND] + 1;
    state[PRIMES] = known[PRIMES] + found;
    return 1;
}

static MPI_Comm merge(MPI_Comm inter, int is_child) {
    MPI_Comm all = MPI_COMM_NULL;
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    if (MPI_Intercomm_merge(inter, is_child, &all) != MPI_SUCCESS) {
        // Giving up is always open to a program. With --max-restarts, rdv then starts it again.
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
    MPI_Comm_set_errhandler(all, MPI_ERRORS_RETURN);
    return all;
}

// Returns a communicator of the survivors and their replacements. If the spawn fails, the survivors go on alone.
static MPI_Comm repair(MPI_Comm broken, int wanted_ranks, char** argv) {
    MPI_Comm survivors = MPI_COMM_NULL;
    MPI_Comm children = MPI_COMM_NULL;
    int size = 0;
    MPIX_Comm_shrink(broken, &survivors);
    MPI_Comm_set_errhandler(survivors, MPI_ERRORS_RETURN);
    MPI_Comm_size(survivors, &size);
    if (size >= wanted_ranks) {
        return survivors;
    }
    const int spawned = MPI_Comm_spawn(argv[0], argv + 1, wanted_ranks - size, MPI_INFO_NULL, 0, survivors, &children,
                                       MPI_ERRCODES_IGNORE) == MPI_SUCCESS;
    if (all_agree(survivors, spawned)) {
        return merge(children, 0);
    }
    if (spawned) {
        // The children are waiting to be merged, and not all their parents can do that.
        MPI_Abort(MPI_COMM_WORLD, 4);
    }
    return survivors;
}

int main(int argc, char** argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s RANKS PAUSE_MS\n", argv[0]);
        return 2;
    }
    const int wanted_ranks = atoi(argv[1]);
    const long pause_ms = atol(argv[2]);
    const struct timespec pause = {pause_ms / 1000, pause_ms % 1000 * 1000000};
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Comm parent = MPI_COMM_NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        comm = merge(parent, 1);
    }
    for (int state[FIELDS] = {0}; state[ROUND] <= ROUNDS; nanosleep(&pause, NULL)) {
        if (!do_round(comm, state)) {
            comm = repair(comm, wanted_ranks, argv);
        }
    }
    return MPI_Finalize();
}
