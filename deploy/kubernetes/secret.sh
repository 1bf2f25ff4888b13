#!/bin/sh
# Prints a Secret with a new, random URI, which serves both the server and the jobs:
#   ./secret.sh | kubectl create -f -
set -eu

random_hex() {
  od -An -v -N "$1" -tx1 /dev/urandom | tr -d ' \n'
}

cat <<END
apiVersion: v1
kind: Secret
metadata:
  name: rdv
stringData:
  uri: rdv://rdv:7000/$(random_hex 8)/$(random_hex 16)
END
