/* Makes a communicator through MPI Sessions, without MPI_Init. */
#include "checks.h"

int main(void) {
#if MPI_VERSION >= 4 || (defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION >= 5)
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    const int error = MPI_Comm_create_from_group(group, "rdv.test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    EXPECT(error == MPI_SUCCESS);
    check_allreduce(comm);
    printf("%d ranks\n", size_of(comm));
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    return MPI_Session_finalize(&session);
#else
    fputs("this MPI has no sessions\n", stderr);
    return 1;
#endif
}
