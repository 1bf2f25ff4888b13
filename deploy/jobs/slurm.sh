#!/bin/sh
#SBATCH --job-name=ocean --array=1-8 --nodes=1 --ntasks=4
#
# Eight jobs of four ranks that start one by one and become one MPI job. From a folder that all hosts share:
#   sbatch slurm.sh
# The program is examples/rolling_start.c, which calls rdv_comm_join. For a program that knows nothing of rdv, end with:
#   exec rdv run --group "$group" --jobs "$jobs" -n "$ranks" -- ./program
set -eu
group=ocean-$SLURM_ARRAY_JOB_ID jobs=$SLURM_ARRAY_TASK_COUNT ranks=${SLURM_NTASKS:-1}
# The first job to start also starts the server.
export RDV_URI="${RDV_URI:-$PWD/rdv.uri}" RDV_AUTOSTART=1
exec mpirun -n "$ranks" ./rolling_start "$group" "$jobs"
