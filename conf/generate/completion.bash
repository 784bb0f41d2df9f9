# shellcheck shell=bash
# bash completion for nsbox

_nsbox() {
    local -A takes=(
        # FLAGS
        [-c]='TEXT'
    )
    local cur words cword prev i value
    _init_completion -n =: || return

    # From the first word that is no option on, complete as for that command.
    for ((i = 1; i < cword; i++)); do
        if [[ ${words[i]} == -- ]]; then
            ((i++))
            break
        fi
        [[ ${words[i]} == -* ]] || break
        [[ -z ${takes[${words[i]}]-} ]] || ((i++))
    done
    if ((i <= cword)) && [[ ${words[i]} != -* || ${words[i - 1]} == -- ]]; then
        _nsbox_command "${words[@]:0:i}"
        return
    fi

    if ((i == cword)) && [[ $cur == *=* ]]; then
        prev=${cur%%=*} cur=${cur#*=}
    elif ((i == cword)); then
        mapfile -t COMPREPLY < <(compgen -W "${!takes[*]}" -- "$cur")
        return
    fi
    value=${takes[$prev]-}
    case $value in
    PATH | FILE) _filedir ;;
    DIRECTORY) _filedir -d ;;
    *'|'*) mapfile -t COMPREPLY < <(compgen -W "${value//|/ }" -- "$cur") ;;
    esac
}

# Skips the words given. bash itself splits them further, at = and :.
_nsbox_command() {
    local IFS='' offset=0 seen=''
    local skipped="$*"
    while ((${#seen} < ${#skipped})); do
        seen+=${COMP_WORDS[offset++]}
    done
    IFS=$' \t\n'
    _command_offset "$offset"
}

complete -F _nsbox nsbox
