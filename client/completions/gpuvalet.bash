# shellcheck shell=bash
# Commands and options come from --help, so that they are always those of the installed program.

_gpuvalet_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

_gpuvalet_commands() {
    "$1" --help | sed -n 's/^  \([a-z][a-z]*\) .*/\1/p'
}

_gpuvalet_option_lines() {
    "$1" help "$2" 2>/dev/null | grep -E '^  (-.,|   ) --'
}

_gpuvalet_takes_value() {
    _gpuvalet_option_lines "$1" "$2" | grep -qE -- "^ *(-., )?($3 |$3, --[a-z-]+ )[A-Z]"
}

# Completes the last name of a list such as 0,1.
_gpuvalet_offer_gpus() {
    local before=${2%"${2##*,}"} ids
    ids=$(timeout 3 "$1" status --json 2>/dev/null | sed -n 's/^ *"id": "\(\([0-9]*\)[0-9.]*\)",$/\2\n\1/p' | sort -u)
    mapfile -t COMPREPLY < <(compgen -P "$before" -W "$ids" -- "${2##*,}")
}

# Prints the index of the word that begins run's command, if the cursor has reached it.
_gpuvalet_job_offset() {
    local index word
    for ((index = 2; index <= COMP_CWORD; index++)); do
        word=${COMP_WORDS[index]}
        if [[ $word == -- ]] && ((index < COMP_CWORD)); then
            echo $((index + 1))
            return
        elif [[ $word == [=:] ]]; then
            ((index++))
        elif [[ $word != -* ]]; then
            echo "$index"
            return
        elif [[ $word =~ ^[a-z-]+$ && ${COMP_WORDS[index + 1]-} != = ]] && _gpuvalet_takes_value "$1" run "$word"; then
            ((index++))
        fi
    done
}

_gpuvalet() {
    local program=$1 command=${COMP_WORDS[1]} current=${COMP_WORDS[COMP_CWORD]} option=${COMP_WORDS[COMP_CWORD - 1]}
    local offset='' joined=''
    COMPREPLY=()

    if ((COMP_CWORD == 1)) || [[ $command == help ]]; then
        _gpuvalet_offer "$(_gpuvalet_commands "$program") --help --version" "$current"
        return
    fi
    [[ $command == run ]] && offset=$(_gpuvalet_job_offset "$program")
    if [[ $offset ]]; then
        if declare -F _command_offset >/dev/null; then
            _command_offset "$offset"
        elif ((offset == COMP_CWORD)); then
            mapfile -t COMPREPLY < <(compgen -c -- "$current")
        else
            mapfile -t COMPREPLY < <(compgen -f -- "$current")
        fi
        return
    fi

    # Bash makes three words of --option=value.
    if [[ $current == = ]]; then
        current='' joined='='
    elif [[ $option == = ]]; then
        option=${COMP_WORDS[COMP_CWORD - 2]} joined='='
    fi
    case $option$joined in
    -g | --gpu | --gpu= | --gpus | --gpus=) _gpuvalet_offer_gpus "$program" "$current" ;;
    --stable-power=) _gpuvalet_offer "standard min_sclk min_mclk peak" "$current" ;;
    -u | --user | --user=) mapfile -t COMPREPLY < <(compgen -u -- "$current") ;;
    --root | --root= | --config | --config=)
        compopt -o filenames 2>/dev/null
        mapfile -t COMPREPLY < <(compgen -f -- "$current")
        ;;
    *)
        if [[ $joined ]] || { [[ $option =~ ^-[a-z-]+$ ]] && _gpuvalet_takes_value "$program" "$command" "$option"; }; then
            return
        elif [[ $current != -* && $command == isolation ]] && ((COMP_CWORD > 2)); then
            _gpuvalet_offer "on auto off" "$current"
        elif [[ $current != -* && $command =~ ^(receipt|promote)$ ]]; then
            _gpuvalet_offer "$(timeout 3 "$program" status --json 2>/dev/null |
                sed -n 's/^ *"id": \([0-9]*\),$/\1/p' | sort -un)" "$current"
        elif [[ $current != -* && $command =~ ^(jobs|logs|wait|cancel)$ ]]; then
            _gpuvalet_offer "$(timeout 3 "$program" jobs 2>/dev/null | sed -n 's/^\([0-9][0-9]*\) .*/\1/p')" "$current"
        elif [[ $current != -* && $command == slurm ]]; then
            _gpuvalet_offer "prolog epilog gres" "$current"
        elif [[ $current != -* && $command =~ ^(release|clean|drain|resume|revoke|isolation)$ ]]; then
            _gpuvalet_offer_gpus "$program" "$current"
        else
            _gpuvalet_offer "$(_gpuvalet_option_lines "$program" "$command" | sed 's/^.\{6\}\([a-z-]*\).*/\1/')" "$current"
        fi
        ;;
    esac
}

complete -F _gpuvalet gpuvalet
