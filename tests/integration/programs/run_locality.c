/* For Open MPI. Prints "rank RANK NUMA CORE": with how many ranks it takes itself to share each. */
#include <mpi.h>
#include <stdio.h>

static int ranks_on_the_same(int kind) {
    MPI_Comm part = MPI_COMM_NULL;
    int size = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, kind, 0, MPI_INFO_NULL, &part);
    if (part != MPI_COMM_NULL) {
        MPI_Comm_size(part, &size);
        MPI_Comm_free(&part);
    }
    return size;
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const int on_numa_node = ranks_on_the_same(OMPI_COMM_TYPE_NUMA);
    printf("rank %d %d %d\n", rank, on_numa_node, ranks_on_the_same(OMPI_COMM_TYPE_CORE));
    return MPI_Finalize();
}
