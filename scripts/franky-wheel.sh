# Preserves a robot-specific franky wheel across installations. Sourced by scripts/setup.
#
# Each franky wheel implements one robot protocol, and the default wheel cannot connect to a Panda.
# These functions read package metadata directly, because an old environment's interpreter may be gone.

FRANKY_INDEX_URL=https://timschneider42.github.io/franky/whl/by-robot-server-version
DEFAULT_FRANKY_PROTOCOL=10
# Exists only while an installation is unfinished. Line 1 is the protocol, line 2 describes the wheel.
FRANKY_RECORD_PATH=.venv-franky

# Print franky's metadata directory in .venv. Fail if franky is not installed.
find_franky_metadata() {
    local directories=(.venv/lib/python*/site-packages/franky_control-*.dist-info)
    [[ -d ${directories[0]} ]] && echo "${directories[0]}"
}

# Print the protocol of the franky wheel in .venv, or "unknown". It follows from the libfranka version.
get_franky_protocol() {
    local metadata_directory minor_version patch_version
    metadata_directory=$(find_franky_metadata) || { echo unknown && return; }
    if [[ $(cat "$metadata_directory/RECORD" 2>/dev/null) =~ libfranka[^/,]*\.so\.0\.([0-9]+)(\.([0-9]+))? ]] ||
        [[ ${metadata_directory##*/} =~ \+libfranka[._-]?0[._-]([0-9]+)([._-]([0-9]+))? ]]; then
        minor_version=${BASH_REMATCH[1]}
        patch_version=${BASH_REMATCH[3]:-0}
    else
        echo unknown
        return
    fi
    case $minor_version in
        [0-6]) echo unknown ;;
        7) echo 3 ;;
        8) echo 4 ;;
        9) echo 5 ;;
        10 | 11 | 12) echo 6 ;;
        13) echo $((patch_version >= 3 ? 7 : 6)) ;;
        14) echo 8 ;;
        15 | 16 | 17) echo 9 ;;
        *) echo 10 ;;
    esac
}

# Succeed if .venv has a franky build other than the default wheel.
has_custom_franky() {
    local metadata_directory
    metadata_directory=$(find_franky_metadata) || return 1
    [[ ${metadata_directory##*/} == *+* || -e $metadata_directory/direct_url.json ||
        $(get_franky_protocol) != "$DEFAULT_FRANKY_PROTOCOL" ]]
}

# Record a custom franky build of .venv in FRANKY_RECORD_PATH. An unfinished installation's record is kept.
record_custom_franky() {
    local metadata_directory description
    [[ ! -e $FRANKY_RECORD_PATH ]] && has_custom_franky || return 0
    metadata_directory=$(find_franky_metadata)
    description=$(basename "$metadata_directory" .dist-info)
    if [[ $(cat "$metadata_directory/direct_url.json" 2>/dev/null) =~ \"url\":\ *\"([^\"]+)\" ]]; then
        description+=" from ${BASH_REMATCH[1]}"
    fi
    printf '%s\n' "$(get_franky_protocol)" "$description" >"$FRANKY_RECORD_PATH"
}

# Succeed if franky in .venv implements protocol $1. Any custom build satisfies "unknown".
has_franky_protocol() {
    if [[ $1 == unknown ]]; then has_custom_franky; else [[ $(get_franky_protocol) == "$1" ]]; fi
}

# Install the wheel for the recorded protocol unless .venv has it. On failure, print the command and exit 2.
restore_custom_franky() {
    [[ -e $FRANKY_RECORD_PATH ]] || return 0
    local protocol description install_command
    { read -r protocol && read -r description; } <"$FRANKY_RECORD_PATH"
    has_franky_protocol "$protocol" && return
    # With --extra-index-url, pip would fall back to the default wheel.
    install_command=("$PWD/.venv/bin/python" -m pip install --force-reinstall --no-deps
        --index-url "$FRANKY_INDEX_URL/${protocol/unknown/PROTOCOL}/" franky-control)
    if [[ $protocol != unknown ]]; then
        echo "Installing the franky wheel for robot protocol $protocol, to replace $description"
        "${install_command[@]}" && has_franky_protocol "$protocol" && return
    fi
    echo "Setup is incomplete: .venv has no replacement for $description (robot protocol: $protocol)."
    echo "Run this command, then run scripts/setup again:"
    echo "   $(printf ' %q' "${install_command[@]}")"
    [[ $protocol != unknown ]] ||
        echo "PROTOCOL is 5 for a Panda with system 4.2.1 or later, and 4 for system 4.0 to 4.2.0."
    echo "To use the default wheel, which cannot connect to a Panda, delete $PWD/$FRANKY_RECORD_PATH instead."
    exit 2
}
