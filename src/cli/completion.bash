# Bash completion for convtune. It reads the commands and flags from --help, so it follows the installed version.
# shellcheck shell=bash

_convtune() {
  local program=${1/#\~\//$HOME/} word=$2 previous=$3 command=() line section='' name names=() placeholder
  COMPREPLY=()
  if ((COMP_CWORD > 1)); then
    [[ ${COMP_WORDS[1]} != -* ]] || return 0
    command=("${COMP_WORDS[1]}")
  fi
  # Bash splits --db=FILE at the equals sign.
  [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
  # What follows -- is for another program.
  [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " != *' -- '* ]] || return 0

  local takes_files=''
  while IFS= read -r line; do
    if [[ $line == [A-Z]*: ]]; then
      section=$line
    elif [[ $line =~ ^\ \ (-[a-z],)?(--[a-z0-9-]+)(\ ([^ ]+))? ]]; then
      names+=("${BASH_REMATCH[2]}")
      placeholder=${BASH_REMATCH[4]}
      if [[ $previous == "${BASH_REMATCH[2]}" || $previous, == "${BASH_REMATCH[1]}" ]] && [[ -n $placeholder ]]; then
        [[ ! $placeholder =~ ^(FILE|PATH|DIR|FOLDER)$ ]] || _convtune_files "$word"
        [[ $placeholder != *'|all' || -z $word || all != "$word"* ]] || COMPREPLY=(all)
        return 0
      fi
    elif [[ $section == Subcommands: && $line =~ ^\ \ ([a-z][a-z-]*) ]]; then
      names+=("${BASH_REMATCH[1]}")
    elif [[ $section == Positionals: && $line == *' FILE'* ]]; then
      takes_files=yes
    fi
  done < <("$program" "${command[@]}" --help 2>/dev/null)

  if [[ -n $takes_files && $word != -* ]]; then
    _convtune_files "$word"
    return 0
  fi
  for name in "${names[@]}"; do
    # Before a command, offer flags only when one is begun.
    [[ $name != "$word"* || ($COMP_CWORD == 1 && $name == -* && -z $word) ]] || COMPREPLY+=("$name")
  done
}

_convtune_files() {
  compopt -o filenames 2>/dev/null # quotes the names; it fails outside an interactive shell
  mapfile -t COMPREPLY < <(compgen -f -- "$1")
}

complete -F _convtune convtune
