#!/usr/bin/env bash
# Tests a bundle under real systemd, in a fresh Debian container with no network. Run it as root, with
# Debian's debootstrap and systemd-container installed.
#   deploy/proof/run.sh BUNDLE.tar [BASE]     BASE caches the Debian root file system between runs
set -euo pipefail

bundle_path=${1:?usage: run.sh BUNDLE.tar [BASE]}
work_directory=$(mktemp -d -p /var/tmp)
trap 'rm -rf --one-file-system "$work_directory"' EXIT
base_directory=${2:-$work_directory/base}
root_directory=$work_directory/linesvc-proof

if [[ ! -x $base_directory/usr/bin/python3 ]]; then
    debootstrap --variant=minbase --include=systemd,dbus,udev,python3,libpython3.11 bookworm "$base_directory" >/dev/null
fi
cp -a "$base_directory" "$root_directory"
mkdir -p "$root_directory/proof/bundle"
tar --extract --file "$bundle_path" --strip-components 1 -C "$root_directory/proof/bundle"
cp "$(dirname "$0")/container_steps.py" "$root_directory/proof"
cat >"$root_directory/etc/systemd/system/proof.service" <<'UNIT'
[Unit]
SuccessAction=poweroff
FailureAction=poweroff

[Service]
ExecStart=/usr/bin/python3 -u /proof/container_steps.py
StandardOutput=append:/proof/log
RuntimeMaxSec=1800

[Install]
WantedBy=multi-user.target
UNIT
systemctl --root "$root_directory" --quiet enable proof
touch "$root_directory/proof/log"

# The second boot checks that the service starts automatically.
for stage in installed passed; do
    systemd-nspawn --quiet -D "$root_directory" -b --private-network --register=no --keep-unit --console=pipe \
        </dev/null >/dev/null &
    tail --pid $! --lines 0 --follow "$root_directory/proof/log"
    wait $! || true
    [[ -e $root_directory/proof/$stage ]] || { echo "FAILED" >&2; exit 1; }
done
echo "Passed."
