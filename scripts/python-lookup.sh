# Interpreter lookup, sourced by scripts/setup and scripts/setup-baseline.

# Print the base interpreter of the executable $1 if it is CPython of version $2, such as 3.14.
# Free-threaded builds are rejected, because the dependencies have no wheels for them.
resolve_python() {
    "$1" -c '
import os, sys
if "%d.%d" % sys.version_info[:2] != sys.argv[1] or "t" in sys.abiflags:
    sys.exit(1)
print(os.path.realpath(sys._base_executable))' "$2" 2>/dev/null
}

# Print an installed interpreter of the first available version in $@. Fail if there is none.
# Every match on PATH is run, because a pyenv shim exists even for a version that it refuses to start.
find_python() {
    local version candidate candidates
    for version in "$@"; do
        mapfile -t candidates < <(type -aP "python$version" python3)
        for candidate in "${candidates[@]}" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python3; do
            resolve_python "$candidate" "$version" && return
        done
    done
    return 1
}

# Install Python version $1 with uv and print its path. Fail if uv is missing or fails.
install_python_with_uv() {
    command -v uv >/dev/null && uv python install "$1" >&2 && resolve_python "$(uv python find "$1")" "$1"
}
