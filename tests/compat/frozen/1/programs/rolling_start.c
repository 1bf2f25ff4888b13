/* Jobs that start one by one become one communicator, and count the primes below a million together.
 *
 *   mpicc rolling_start.c -o rolling_start $(pkg-config --cflags --libs rdvclient)
 *   mpirun -n 2 ./rolling_start ocean 8      # in each of 8 jobs, with RDV_URI set
 */
#include <stdio.h>
#include <stdlib.h>

#include <rdv/mpi.h>

enum { limit = 1000000, primes_below_limit = 78498 };

static int is_prime(int number) {
    for (int divisor = 2; divisor * divisor <= number; ++divisor) {
        if (number % divisor == 0) {
            return 0;
        }
    }
    return number >= 2;
}

int main(int argc, char** argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: rolling_start GROUP JOBS\n");
        return 2;
    }
    MPI_Init(&argc, &argv);

    MPI_Comm all;
    if (rdv_comm_join(argv[1], atoi(argv[2]), MPI_COMM_WORLD, NULL, &all) != RDV_OK) {
        fprintf(stderr, "rolling_start: %s\n", rdv_last_error());
        MPI_Finalize();
        return 1;
    }

    int rank;
    int size;
    MPI_Comm_rank(all, &rank);
    MPI_Comm_size(all, &size);
    int own = 0;
    for (int number = rank; number < limit; number += size) {
        own += is_prime(number);
    }
    int total;
    MPI_Allreduce(&own, &total, 1, MPI_INT, MPI_SUM, all);
    if (rank == 0) {
        printf("%d ranks in %s jobs found %d primes below %d: %s\n", size, argv[2], total, limit,
               total == primes_below_limit ? "correct" : "WRONG");
    }

    MPI_Comm_free(&all);
    MPI_Finalize();
    return total == primes_below_limit ? 0 : 1;
}
