#!/bin/sh
# Eight jobs of four ranks that start one by one and become one MPI job. From a folder that all hosts share:
#   flux submit --cc=0-7 --cores-per-task=4 --output='ocean.{{id}}.out' sh flux.sh ./program
set -eu
# The first job to start also starts the server.
export RDV_URI="${RDV_URI:-$PWD/rdv.uri}" RDV_AUTOSTART=1
exec rdv run --group ocean --jobs 8 -n 4 -- "$@"
