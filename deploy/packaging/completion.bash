# shellcheck shell=bash
# Completion for rdv and rdv-server. The build appends the tables, which it makes from their --help.

# By command, such as "rdv run": its subcommands and options, and those options that take a value or a path.
declare -gA _rdv_words _rdv_with_value _rdv_with_path

_rdv_complete() {
  local command=${1##*/} word=$2 previous=$3 at
  COMPREPLY=()
  if [[ $command == rdv ]] && ((COMP_CWORD > 1)); then
    command+=" ${COMP_WORDS[1]}"
  fi
  # An empty answer leaves it to bash, which offers files.
  for ((at = 1; at < COMP_CWORD; at++)); do
    if [[ ${COMP_WORDS[at]} == -- ]]; then
      ((at + 1 < COMP_CWORD)) || [[ $word == */* ]] || mapfile -t COMPREPLY < <(compgen -c -- "$word")
      return 0
    fi
  done
  if [[ $previous == = || " ${_rdv_with_path[$command]-} " == *" $previous "* ]]; then
    return 0
  fi
  compopt +o default 2>/dev/null
  if [[ " ${_rdv_with_value[$command]-} " != *" $previous "* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "${_rdv_words[$command]-}" -- "$word")
  fi
}

complete -o default -F _rdv_complete rdv rdv-server

