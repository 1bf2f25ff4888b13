/* A plug-in that only Open MPI 4's mpirun loads, when a rank of rdv's starts it.
 *
 * That mpirun refuses to run where OMPI_UNIVERSE_SIZE is set, since it takes that for the sign of another mpirun above
 * it. rdv has to set the variable, because Open MPI 4 takes MPI_UNIVERSE_SIZE from it. */
#define _GNU_SOURCE
#include <stdlib.h>

#include "component.h"

static int forget_outer_universe(void) {
    /* With this result Open MPI drops the plug-in without a word. */
    enum { opal_err_not_available = -16 };
    unsetenv("OMPI_UNIVERSE_SIZE");
    return opal_err_not_available;
}

Component mca_rtc_rdv_component = {
    .mca_version = {2, 1, 0},
    .project = "orte",
    .framework = "rtc",
    .framework_version = {1, 0, 0},
    .name = "rdv",
    .open = forget_outer_universe,
};
