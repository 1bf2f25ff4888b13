#!/bin/sh
#$ -N ocean -t 1-8 -S /bin/sh -V -cwd -j y
#
# Eight jobs of four ranks that start one by one and become one MPI job. From a folder that all hosts share:
#   qsub -pe smp 4 sge.sh      (qconf -spl lists what your site has for "smp")
# The program is examples/rolling_start.c, which calls rdv_comm_join. For a program that knows nothing of rdv, end with:
#   exec rdv run --group "$group" --jobs "$jobs" -n "$ranks" -- ./program
set -eu
group=ocean-$JOB_ID jobs=$SGE_TASK_LAST ranks=$NSLOTS
# The first job to start also starts the server.
export RDV_URI="${RDV_URI:-$PWD/rdv.uri}" RDV_AUTOSTART=1
exec mpirun -n "$ranks" ./rolling_start "$group" "$jobs"
