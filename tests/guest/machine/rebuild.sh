# shellcheck shell=bash
# Volumes that are built from this checkout, and so are kept in its build/ and not in the shared cache.

# rebuilt WORK RECIPE FUNCTION LINE: prints the directory volume/ that FUNCTION filled, calling it only after a change
# to the checkout or to RECIPE. FUNCTION runs in WORK/output, and finds a snapshot of the checkout in WORK/source.git.
# LINE tells the user of that work, whose own output is shown only if it fails.
rebuilt() (
    local work=$1 recipe=$2 fill=$3 line=$4
    mkdir -p "$work"
    exec 9>"$work/lock"
    flock 9
    rm -rf "$work/source.git"
    tests/tools/snapshot.sh "$work/source.git"
    # Tests are not in the packages, so a change to one rebuilds nothing.
    recipe+=$'\n'$(git --git-dir="$work/source.git" ls-tree HEAD | grep -v $'\ttests$')
    if [[ ! -e $work/output/recipe || $(<"$work/output/recipe") != "$recipe" ]]; then
        echo "$line" >&2
        rm -rf "$work/output"
        mkdir -p "$work/output/volume"
        cd "$work/output" || exit
        trap 'tail -n 40 log' EXIT
        ("$fill") >log 2>&1
        trap - EXIT
        echo "$recipe" >recipe
    fi
    echo "$work/output/volume"
)
