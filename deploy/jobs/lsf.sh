#!/bin/sh
#BSUB -J "ocean[1-8]"
#BSUB -n 4
#BSUB -R "span[hosts=1]"
#BSUB -o ocean.%J.%I.out
#
# Eight jobs of four ranks that start one by one and become one MPI job. From a folder that all hosts share:
#   bsub <lsf.sh
# The program is examples/rolling_start.c, which calls rdv_comm_join. For a program that knows nothing of rdv, end with:
#   exec rdv run --group "$group" --jobs "$jobs" -n "$ranks" -- ./program
set -eu
group=ocean-$LSB_JOBID jobs=8 ranks=4
# The first job to start also starts the server.
export RDV_URI="${RDV_URI:-$PWD/rdv.uri}" RDV_AUTOSTART=1
exec mpirun -n "$ranks" ./rolling_start "$group" "$jobs"
