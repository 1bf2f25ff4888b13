#!/bin/sh
# Both commands of task.json. The nodes share no files: only the primary has the folder "case", with the program
# case/solver in it, and rdv copies it to the others. The pool needs rdv, MPI and communication between its nodes.
set -eu
: "${OCEAN_KEY:?set it in task.json to the output of: echo \$(openssl rand -hex 8)/\$(openssl rand -hex 16)}"

export RDV_URI="$PWD/rdv.uri" RDV_TIMEOUT="${RDV_TIMEOUT:-900}"
(umask 077 && echo "rdv://${AZ_BATCH_MASTER_NODE%:*}:7000/$OCEAN_KEY" >"$RDV_URI")
jobs=$(echo "$AZ_BATCH_HOST_LIST" | tr , '\n' | wc -l)

run() {
  rdv run --group "$AZ_BATCH_TASK_ID" --jobs "$jobs" -n "$OCEAN_RANKS" --stage case -- case/solver
}

if [ "$1" = primary ]; then
  rdv-server --daemonize --listen :7000 --secret-file "$RDV_URI" --report-uri server.uri --idle-exit 60
  trap 'rdv stop' EXIT
  export RDV_INDEX=0
  run
elif [ "$AZ_BATCH_IS_CURRENT_NODE_MASTER" != true ]; then
  # In the background, because the primary's command starts only when this one has returned on every node.
  run </dev/null >ranks.out 2>&1 &
fi
