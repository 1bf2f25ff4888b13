#!/bin/sh
# usage: generate.sh PROGRAM_FOLDER OUTPUT_FOLDER VERSION
# Makes the man pages and the bash completion from the programs' own --help, so that they cannot drift from it.
set -eu
here=$(dirname "$0") programs=$1 output=$2 version=$3

# describe RELATED_PAGES PROGRAM [SUBCOMMAND]: leaves the command's records in $records.
describe() {
  related=$1 program=$2
  shift 2
  command=$program${1:+ $1} page=$program${1:+-$1}
  help=$("$programs/$program" "$@" --help)
  records=$(printf '%s\n' "$help" | awk -f "$here/read_help.awk")
  printf '%s\n' "$records" |
    awk -v page="$page" -v version="$version" -v related="$related" -f "$here/man_page.awk" >"$output/man1/$page.1"
  printf '%s\n' "$records" | awk -v command="$command" -f "$here/completion.awk" >>"$output/completion.draft"
}

rm -rf "$output/man1"
mkdir -p "$output/man1"
cp "$here/completion.bash" "$output/completion.draft"
describe "rdv(1)" rdv-server
describe "rdv-server(1)" rdv
for subcommand in $(printf '%s\n' "$records" | awk '$1 == "command" { print $2 }'); do
  describe "rdv(1), rdv-server(1)" rdv "$subcommand"
done
mv "$output/completion.draft" "$output/completion.bash"
