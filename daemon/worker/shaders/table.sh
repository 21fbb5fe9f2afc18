#!/bin/sh
# table.sh EMBED [NAME-TARGET-COMPILED_FOR.co]...: prints C that defines shader_table with those code objects.
set -eu
embed=$1
shift
echo '#include "daemon/worker/code/builtin.h"'
entries=
for file; do
    stem=$(basename "$file" .co)
    name=${stem%%-*} targets=${stem#*-}
    symbol=shader_${name}_${targets%-*}
    "$embed" "$symbol" "$file"
    entries="$entries{\"$name\", \"${targets%-*}\", \"${targets#*-}\", $symbol, sizeof($symbol) - 1}, "
done
echo "const struct shader shader_table[] = {$entries{0}};"
