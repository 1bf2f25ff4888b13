# shellcheck shell=bash
# Completion for rdv and rdv-server. Each program says itself which words may follow those that were typed.

_rdv_complete() {
  local word=$2 previous=$3 at offers
  COMPREPLY=()
  # An empty answer leaves it to bash, which offers files.
  for ((at = 1; at < COMP_CWORD; at++)); do
    if [[ ${COMP_WORDS[at]} == -- ]]; then
      ((at + 1 < COMP_CWORD)) || [[ $word == */* ]] || mapfile -t COMPREPLY < <(compgen -c -- "$word")
      return 0
    fi
  done
  # The program fails where a path follows.
  if [[ $previous != = ]] && offers=$("$1" --complete "${COMP_WORDS[@]:1:COMP_CWORD-1}" 2>/dev/null); then
    compopt +o default 2>/dev/null
    mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$word")
  fi
  return 0
}

complete -o default -F _rdv_complete rdv rdv-server
