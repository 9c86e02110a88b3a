#!/bin/sh
# Strict mypy on the source. mypy ignores `__path__`, so show it the wheel's layout, in symlinks.
# Usage: tools/typecheck.sh [FILE...]   (default: everything but the tests)
set -eu
cd "$(dirname "$0")/.."
view=.mypy_cache/view
mkdir -p $view/fedpob
find $view -xtype l -delete
for file in *.py; do
    [ "$file" = fedpob.py ] && name=__init__.py || name=$file
    [ -L "$view/fedpob/$name" ] || ln -s "../../../$file" "$view/fedpob/$name"
done
[ $# -gt 0 ] || set -- $(git ls-files '*.py' ':!tests')
files=
for file; do
    case $file in
        */*) files="$files $PWD/$file" ;;
        fedpob.py) files="$files fedpob/__init__.py" ;;
        *) files="$files fedpob/$file" ;;
    esac
done
root=$PWD
cd $view
exec "$root/.venv/bin/mypy" --config-file "$root/pyproject.toml" --cache-dir .. $files
