/* Starts work as soon as 2 jobs have come, and takes in later ones until it has 6.
 * The work is an estimate of pi by Leibniz's series, which goes on until all jobs have had a share.
 *
 *   mpicc growing.c -o growing $(pkg-config --cflags --libs rdvclient)
 *   mpirun -n 1 ./growing pi      # in each of 6 jobs, with RDV_URI set
 */
#include <stdio.h>

#include <rdv/mpi.h>

enum { fewest_jobs = 2, most_jobs = 6, terms_per_step = 1000000 };

typedef struct {
    long long terms;
    double sum;
} Progress;

static void check(rdv_status status) {
    if (status != RDV_OK) {
        fprintf(stderr, "growing: %s\n", rdv_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* Old ranks call this after rdv_comm_grow, and new ones after rdv_comm_join. Returns the number of jobs. */
static int welcome(MPI_Comm all, Progress* progress) {
    int rank;
    int local_rank;
    MPI_Comm_rank(all, &rank);
    MPI_Comm_rank(MPI_COMM_WORLD, &local_rank);
    MPI_Bcast(progress, sizeof *progress, MPI_BYTE, 0, all);
    int jobs = local_rank == 0;
    MPI_Allreduce(MPI_IN_PLACE, &jobs, 1, MPI_INT, MPI_SUM, all);
    if (rank == 0) {
        printf("working with %d jobs from term %lld\n", jobs, progress->terms);
        fflush(stdout);
    }
    return jobs;
}

static void step(MPI_Comm all, Progress* progress) {
    int rank;
    int size;
    MPI_Comm_rank(all, &rank);
    MPI_Comm_size(all, &size);
    double sum = 0;
    for (long long term = progress->terms + rank; term < progress->terms + terms_per_step; term += size) {
        sum += (term % 2 == 0 ? 4.0 : -4.0) / (double)(2 * term + 1);
    }
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, all);
    progress->terms += terms_per_step;
    progress->sum += sum;
}

int main(int argc, char** argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: growing GROUP\n");
        return 2;
    }
    const char* group = argv[1];
    MPI_Init(&argc, &argv);

    rdv_options options = RDV_OPTIONS_INIT;
    options.min_jobs = fewest_jobs;
    options.growable = 1;
    MPI_Comm all;
    check(rdv_comm_join(group, most_jobs, MPI_COMM_WORLD, &options, &all));

    Progress progress = {0, 0};
    int jobs = welcome(all, &progress);
    for (step(all, &progress); jobs < most_jobs; step(all, &progress)) {
        int late;
        check(rdv_comm_late_jobs(group, all, &late));
        if (late > 0) {
            MPI_Comm grown;
            check(rdv_comm_grow(group, all, NULL, &grown));
            MPI_Comm_free(&all);
            all = grown;
            jobs = welcome(all, &progress);
        }
    }

    /* After an even number n of terms, the series lacks very nearly 1/n. */
    const double error = progress.sum + 1.0 / (double)progress.terms - 3.14159265358979;
    const int correct = error > -1e-10 && error < 1e-10;
    int rank;
    MPI_Comm_rank(all, &rank);
    if (rank == 0) {
        printf("pi is %.9f after %lld terms: %s\n", progress.sum, progress.terms, correct ? "correct" : "WRONG");
    }
    MPI_Comm_free(&all);
    MPI_Finalize();
    return correct ? 0 : 1;
}
