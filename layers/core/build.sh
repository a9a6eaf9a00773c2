# Builds the layer in the directory $1. It takes Lambda's wheels on any host, and ships bytecode,
# without which every cold start would compile its imports again.
set -eu
target=$1

fail() {
    echo "billonce: $1" >&2
    exit 1
}

# `BILLONCE_WAREHOUSE=snowflake sam build` adds that warehouse's client, and `bigquery` the other's.
requirements=requirements${BILLONCE_WAREHOUSE:+-$BILLONCE_WAREHOUSE}.txt
test -f "$requirements" || fail 'BILLONCE_WAREHOUSE must be snowflake, bigquery or empty.'

# Bytecode must come from Lambda's own version. pyenv's shim fails unless that one is selected.
find_python() {
    for candidate in python3.15 "${PYENV_ROOT:-${HOME:-}/.pyenv}"/versions/3.15*/bin/python3.15 \
        "$("${UV:-uv}" python find --no-project 3.15 2>/dev/null)"; do
        if "$candidate" -c '' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    fail 'The build needs Python 3.15. Run `uv python install 3.15` or `pyenv install 3.15`.'
}
python=$(find_python)

# The Python of `uvx` has no pip, but can make an environment that has.
if ! "$python" -m pip --version >/dev/null 2>&1; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    "$python" -m venv "$scratch" >/dev/null 2>&1 ||
        fail "$python has neither pip nor venv. Install one, as with \`apt install python3.15-venv\`."
    python=$scratch/bin/python
fi

"$python" -m pip install --quiet --disable-pip-version-check --no-compile --no-deps \
    --only-binary :all: --platform manylinux2014_x86_64 --platform manylinux_2_17_x86_64 \
    --platform manylinux_2_28_x86_64 --platform manylinux_2_34_x86_64 \
    --requirement "$requirements" --target "$target"
# Snowflake's wheel includes extension modules for every CPython ABI. Lambda loads only one.
find "$target" -name '*.cpython-*.so' ! -name '*.cpython-315-*.so' -delete
cp -R billonce "$target"
find "$target" -name __pycache__ -prune -exec rm -r {} +
"$python" -m compileall -q -j 0 --invalidation-mode unchecked-hash -s "$target" -p /opt/python "$target"
