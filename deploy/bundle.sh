#!/usr/bin/env bash
# Builds the offline bundle, on a machine with internet and the line PC's Python and CPU architecture.
#   deploy/bundle.sh [DIRECTORY]  the output directory; the default is dist
#   EXTRAS=opcua,s7               extras to include; the default is deep and every output's
#   PYTHON=python3.12             the line PC's Python
set -euo pipefail

source_directory=$(cd "$(dirname "$0")/.." && pwd)
output_directory=$(realpath -m "${1:-$source_directory/dist}")
extras=${EXTRAS-deep,opcua,s7,logix,mqtt}
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT

"${PYTHON:-python3}" -m venv "$work_directory/venv"
python=$work_directory/venv/bin/python
bundle_directory=$work_directory/bundle
cp -r "$source_directory/deploy" "$bundle_directory"
rm -r "$bundle_directory/bundle.sh" "$bundle_directory/proof"
cp -r "$source_directory/docs" "$source_directory/examples" "$source_directory/README.md" "$bundle_directory"

# pip is bundled too, because Debian's Python does not include it.
"$python" -m pip wheel --quiet --disable-pip-version-check --wheel-dir "$bundle_directory/wheels" \
    --constraint "$source_directory/constraints.txt" pip "$source_directory${extras:+[$extras]}"

if [[ ,$extras, == *,deep,* ]]; then
    # The installer copies this directory to share/linesvc, where training looks for the weights first.
    "$python" -m pip install --quiet --disable-pip-version-check --no-index --no-deps --no-compile \
        "$bundle_directory"/wheels/*.whl
    (cd / && "$python" -m linesvc.models.dinov2.weights "$bundle_directory/dinov2-small")
fi

cd "$bundle_directory"
version=$(basename wheels/linesvc-*.whl | cut -d- -f2)
python_name=$("$python" -c 'import sys; print("python%d.%d" % sys.version_info[:2])')
printf '%s\n' "version=$version" "python=$python_name" "machine=$(uname -m)" "extras=$extras" >RELEASE
find . -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum >"$work_directory/SHA256SUMS"
mv "$work_directory/SHA256SUMS" .

bundle_name=linesvc-$version-$python_name-$(uname -m)
mkdir -p "$output_directory"
tar --create --file "$output_directory/$bundle_name.tar" --owner 0 --group 0 --mode go=rX --transform "s,^\.,$bundle_name," .
echo "$output_directory/$bundle_name.tar"
