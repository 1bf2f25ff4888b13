/* Uses MPI alone. Checks its world, and prints "RANK of SIZE on HOST with NEIGHBOURS". With "graph", it also has a
 * graph reordered. */
#include <string.h>

#include "checks.h"

/* Returns the number of ranks that share memory with this one. */
static int check_shared_window(void) {
    MPI_Comm node = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    const int neighbours = size_of(node);
    const int first = rank_in(MPI_COMM_WORLD) - rank_in(node);
    int* own = NULL;
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_allocate_shared(sizeof *own, sizeof *own, MPI_INFO_NULL, node, (void*)&own, &window);
    MPI_Win_fence(0, window);
    *own = rank_in(MPI_COMM_WORLD);
    MPI_Win_fence(0, window);
    for (int neighbour = 0; neighbour < neighbours; ++neighbour) {
        MPI_Aint bytes = 0;
        int unit = 0;
        int* theirs = NULL;
        MPI_Win_shared_query(window, neighbour, &bytes, &unit, (void*)&theirs);
        EXPECT(*theirs == first + neighbour);
    }
    MPI_Win_free(&window);
    MPI_Comm_free(&node);
    return neighbours;
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    check_allreduce(MPI_COMM_WORLD);
    check_alltoall(MPI_COMM_WORLD);
    if (argc > 1 && strcmp(argv[1], "graph") == 0) {
        check_dist_graph(MPI_COMM_WORLD);
    }
    const int neighbours = check_shared_window();
    char host[MPI_MAX_PROCESSOR_NAME];
    int length = 0;
    MPI_Get_processor_name(host, &length);
    printf("%d of %d on %s with %d\n", rank_in(MPI_COMM_WORLD), size_of(MPI_COMM_WORLD), host, neighbours);
    fflush(stdout);
    return MPI_Finalize();
}
