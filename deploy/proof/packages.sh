#!/usr/bin/env bash
# Installs the checkout's last commit from a built wheel and from a git URL, and runs the demo from each,
# outside the checkout. It needs a package index, git and curl.
set -euo pipefail

source_directory=$(cd "$(dirname "$0")/../.." && pwd)
work_directory=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work_directory"' EXIT
cd "$work_directory"
git clone --quiet "$source_directory" clone

test_package() {
    local venv=$1 requirement=$2
    echo "Installing $requirement"
    [[ -d $venv ]] || python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --constraint clone/constraints.txt "$requirement"
    git -C clone ls-files linesvc genicam_profiles | (cd "$venv"/lib/*/site-packages && xargs ls >/dev/null)

    echo "camera: {profile: basler-ace2}" >line.yaml
    "$venv/bin/linesvc" check line.yaml --models-only

    read -r zeromq_port modbus_port http_port < <(
        "$venv/bin/python" -c 'from linesvc.simulation.daemon import find_free_ports; print(*find_free_ports(3))'
    )
    "$venv/bin/linesvc" demo --zeromq-port "$zeromq_port" --modbus-port "$modbus_port" --http-port "$http_port" &
    SECONDS=0
    until curl --silent "127.0.0.1:$http_port/api/status" | grep --quiet '"pass": *[1-9]'; do
        kill -0 $!
        sleep 0.5
    done
    echo "First pass after $SECONDS s"
    for file in "" plotly.js $(git -C clone/linesvc/web/static ls-files); do
        curl --silent --show-error --fail --output /dev/null "127.0.0.1:$http_port/$file"
    done
    kill $!
    wait $!
}

python3 -m venv from-wheel
from-wheel/bin/pip wheel --quiet --no-deps --wheel-dir dist ./clone
test_package from-wheel dist/linesvc-*.whl
test_package from-git "git+file://$source_directory"
echo "Passed."
