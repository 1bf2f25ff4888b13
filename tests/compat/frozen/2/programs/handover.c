/* A run that outlives its jobs without a checkpoint file. Jobs that are short of time hand the state on to later
 * ones, in memory, and go. The work is a cellular automaton on a ring, checked at the end against a serial run.
 *
 *   mpicc handover.c -o handover $(pkg-config --cflags --libs rdvclient)
 *   mpirun -n 2 ./handover ring      # in each job, with RDV_URI set; the first two start the work
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdv/mpi.h>

enum { fewest_jobs = 2, most_jobs = 64, cells = 1000, rounds = 200, seconds_to_hand_over = 300 };

typedef struct {
    unsigned round;
    unsigned ring[cells];
} State;

static void check(rdv_status status) {
    if (status != RDV_OK) {
        fprintf(stderr, "handover: %s\n", rdv_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* Each rank of `all` computes its share of the cells, and all get the new state. */
static void advance(MPI_Comm all, State* state) {
    int rank;
    int size;
    MPI_Comm_rank(all, &rank);
    MPI_Comm_size(all, &size);
    unsigned share[cells] = {0};
    for (int cell = rank; cell < cells; cell += size) {
        share[cell] = 3 * state->ring[(cell + cells - 1) % cells] + state->ring[(cell + 1) % cells] + (unsigned)cell;
    }
    MPI_Allreduce(share, state->ring, cells, MPI_UNSIGNED, MPI_BOR, all);
    ++state->round;
}

static void replace(MPI_Comm* all, MPI_Comm successor) {
    MPI_Comm_free(all);
    *all = successor;
}

/* Old ranks call this after rdv_comm_grow, and new ones after rdv_comm_join. Rank 0 is always an old one. */
static void share_state(MPI_Comm all, State* state) {
    MPI_Bcast(state, sizeof *state, MPI_BYTE, 0, all);
    printf("at work from round %u\n", state->round);
    fflush(stdout);
}

static int is_short_of_time(const char* group) {
    double seconds;
    check(rdv_comm_time_left(group, NULL, &seconds));
    int is_short = seconds < seconds_to_hand_over;
    MPI_Allreduce(MPI_IN_PLACE, &is_short, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    return is_short;
}

/* Lets the jobs go that are short of time. Returns 0, and lets none go, if that is all of them. */
static int relieve(const char* group, MPI_Comm* all) {
    const int leaves = is_short_of_time(group);
    int all_would_leave;
    MPI_Allreduce(&leaves, &all_would_leave, 1, MPI_INT, MPI_LAND, *all);
    if (!all_would_leave) {
        MPI_Comm rest;
        check(rdv_comm_shrink(group, *all, leaves, NULL, &rest));
        replace(all, rest);
    }
    return !all_would_leave;
}

/* A real program would write a checkpoint after all, rather than wait until its time is up. */
static void take_in_late_jobs(const char* group, MPI_Comm* all, State* state, int must_wait) {
    int late;
    for (check(rdv_comm_late_jobs(group, *all, &late)); late == 0 && must_wait;
         check(rdv_comm_late_jobs(group, *all, &late))) {
        usleep(50000);
    }
    if (late > 0) {
        MPI_Comm grown;
        check(rdv_comm_grow(group, *all, NULL, &grown));
        replace(all, grown);
        share_state(*all, state);
    }
}

static int agrees_with_serial_run(const State* state) {
    State serial = {0, {0}};
    while (serial.round < rounds) {
        advance(MPI_COMM_SELF, &serial);
    }
    return memcmp(&serial, state, sizeof serial) == 0;
}

int main(int argc, char** argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: handover GROUP\n");
        return 2;
    }
    const char* group = argv[1];
    MPI_Init(&argc, &argv);

    rdv_options options = RDV_OPTIONS_INIT;
    options.min_jobs = fewest_jobs;
    options.growable = 1;
    MPI_Comm all;
    check(rdv_comm_join(group, most_jobs, MPI_COMM_WORLD, &options, &all));
    State state = {0, {0}};
    share_state(all, &state);

    for (advance(all, &state); state.round < rounds; advance(all, &state)) {
        const int has_time = relieve(group, &all);
        if (all == MPI_COMM_NULL) {
            printf("handed over after round %u\n", state.round);
            return MPI_Finalize();
        }
        take_in_late_jobs(group, &all, &state, !has_time);
    }

    const int correct = agrees_with_serial_run(&state);
    printf("the ring after %u rounds is %s\n", state.round, correct ? "correct" : "WRONG");
    MPI_Comm_free(&all);
    MPI_Finalize();
    return correct ? 0 : 1;
}
