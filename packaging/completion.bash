# shellcheck shell=bash
# Bash completion for postern(8). Commands and options come from --help, so they cannot drift.

# The first column of a table, without its heading.
_postern_column() {
    "$@" 2>/dev/null | awk 'NR > 1 { print $1 }'
}

_postern_choices() {
    local postern=${words[0]} command=${words[1]}

    if ((cword == 1)) || [[ $command = help ]]; then
        "$postern" --help | awk '/^  [a-z]+  / { print $1 }'
    elif [[ $cur = -* ]]; then
        "$postern" "$command" --help 2>/dev/null | sed -nE 's/^  (--[a-z-]+).*/\1/p'
        echo --help
    elif [[ $cur = @* || $prev = --allow ]]; then
        _postern_column "$postern" presets
    else
        case $command in
        presets) _postern_column "$postern" presets | tr -d @ ;;
        secret) echo add list remove ;;
        setup) echo docker podman containerd cri-o ;;
        attach | assess) docker ps --format '{{.Names}}' 2>/dev/null ;;
        allow | deny | detach | learn | log | quarantine | reload | revoke | show | top | traffic | update)
            _postern_column "$postern" list
            ;;
        esac
    fi
}

_postern() {
    local cur prev words cword i
    _init_completion -n @: || return

    for ((i = 2; i < cword; i++)); do
        if [[ ${words[1]} = run && ${words[i]} = -- ]]; then
            _command_offset $((i + 1))
            return
        fi
    done
    case $prev in
    --policy | --config | --netns | --cursor-file | --file) _filedir ;;
    --cgroup) _filedir -d ;;
    --by) mapfile -t COMPREPLY < <(compgen -W "sandbox host label:" -- "$cur") ;;
    --user) mapfile -t COMPREPLY < <(compgen -u -- "$cur") ;;
    --for | --label | --name | --set | --since | --command | --every | --field | --tap | --publish) ;;
    *) mapfile -t COMPREPLY < <(compgen -W "$(_postern_choices)" -- "$cur") ;;
    esac
}

complete -F _postern postern
