#!/bin/sh
#PBS -N ocean
#PBS -J 0-7
#PBS -r y
#PBS -l select=1:ncpus=4:mpiprocs=4
#PBS -V
#
# Eight jobs of four ranks that start one by one and become one MPI job. From a folder that all hosts share:
#   qsub pbs.sh      (for Torque, write "-t 0-7" for -J and "nodes=1:ppn=4" after -l)
# The program is examples/rolling_start.c, which calls rdv_comm_join. For a program that knows nothing of rdv, end with:
#   exec rdv run --group "$group" --jobs "$jobs" -n "$ranks" -- ./program
set -eu
cd "$PBS_O_WORKDIR"
# The login profile has replaced the PATH that -V has brought.
PATH=${PBS_O_PATH:-$PATH}
group=ocean-${PBS_JOBID%%\[*} jobs=8 ranks=4
# The first job to start also starts the server.
export RDV_URI="${RDV_URI:-$PWD/rdv.uri}" RDV_AUTOSTART=1
exec mpirun -n "$ranks" ./rolling_start "$group" "$jobs"
