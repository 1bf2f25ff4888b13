/* Makes communicators through MPI Sessions, without MPI_Init, and prints their sizes.
 *   world   all ranks
 *   halves  the even and the odd ranks, at one time and with one tag; then again; then an intercommunicator of both
 *   ends    the first and the last rank, while the others finalize and exit
 *   twice   all ranks, in one session after another */
#include <signal.h>
#include <string.h>

#include "checks.h"

#if MPI_VERSION >= 4 || (defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION >= 5)

static MPI_Group every(MPI_Group world, int first, int stride) {
    int size = 0;
    MPI_Group_size(world, &size);
    int range[1][3] = {{first, first + (size - 1 - first) / stride * stride, stride}};
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Group_range_incl(world, 1, range, &group);
    return group;
}

static void use(MPI_Group group) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm copy = MPI_COMM_NULL;
    EXPECT(MPI_Comm_create_from_group(group, "rdv.test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm) == MPI_SUCCESS);
    MPI_Comm_dup(comm, &copy);
    check_allreduce(comm);
    check_alltoall(copy);
    printf("%d ranks\n", size_of(comm));
    MPI_Comm_free(&copy);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
}

static void join_halves(MPI_Group world, int rank) {
    MPI_Group own = every(world, rank % 2, 2);
    MPI_Group other = every(world, 1 - rank % 2, 2);
    MPI_Comm between = MPI_COMM_NULL;
    MPI_Intercomm_create_from_groups(own, 0, other, 0, "rdv.between", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &between);
    int highest = -1;
    MPI_Allreduce(&rank, &highest, 1, MPI_INT, MPI_MAX, between);
    printf("the other half ends at %d\n", highest);
    MPI_Comm_free(&between);
    MPI_Group_free(&own);
    MPI_Group_free(&other);
}

static void run_session(const char* what) {
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Group world = MPI_GROUP_NULL;
    int sets = 0;
    int rank = 0;
    int size = 0;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &sets);
    EXPECT(sets >= 2);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
    MPI_Group_rank(world, &rank);
    MPI_Group_size(world, &size);
    if (strcmp(what, "halves") == 0) {
        use(every(world, rank % 2, 2));
        use(every(world, rank % 2, 2));
        join_halves(world, rank);
    } else if (strcmp(what, "ends") != 0) {
        use(every(world, 0, 1));
    } else if (rank == 0 || rank == size - 1) {
        use(every(world, 0, size - 1));
    }
    MPI_Group_free(&world);
    EXPECT(MPI_Session_finalize(&session) == MPI_SUCCESS);
}

int main(int argc, char** argv) {
    EXPECT(argc == 2);
    /* Open MPI 5.0 may write to a peer that has ended its session: see docs/reference/mpi-support.md. */
    signal(SIGPIPE, SIG_IGN);
    run_session(argv[1]);
    if (strcmp(argv[1], "twice") == 0) {
        run_session(argv[1]);
    }
    return 0;
}

#else

int main(void) {
    fputs("this MPI has no sessions\n", stderr);
    return 1;
}

#endif
