#!/usr/bin/env bash
# Installs or upgrades linesvc from the offline bundle that contains this file. Run it as root.
#
# A release is built and checked beside the running one, so the line stops only for one restart. A
# release that cannot start is rolled back. The config and the data directory are not modified.
set -euo pipefail
umask 022
cd "$(dirname "$0")"

install_directory=/opt/linesvc
config_path=/etc/linesvc/linesvc.yaml

exit_with_error() {
    echo "install.sh: $*" >&2
    exit 1
}

get_release_field() { sed -n "s/^$1=//p" RELEASE; }

check_bundle() {
    local machine python_name
    [[ -f RELEASE ]] || exit_with_error "this is not a bundle; build one with deploy/bundle.sh"
    [[ $EUID == 0 ]] || exit_with_error "run it as root"
    [[ -d /run/systemd/system ]] || exit_with_error "this PC does not run systemd"
    sha256sum --check --quiet SHA256SUMS || exit_with_error "the bundle is corrupt; copy it again"
    machine=$(get_release_field machine)
    python_name=$(get_release_field python)
    [[ $(uname -m) == "$machine" ]] || exit_with_error "the bundle is for $machine, not $(uname -m)"
    # The service's sandbox hides an interpreter in a home directory.
    python=$(PATH=/usr/local/bin:/usr/bin command -v "$python_name") ||
        exit_with_error "the bundle needs $python_name in /usr/bin or /usr/local/bin"
    # The genicam wheel links to libpython, so no camera opens without it.
    "$python" -c "import ctypes; ctypes.CDLL('lib$python_name.so.1.0')" 2>/dev/null ||
        exit_with_error "Python's shared library is missing; on Debian, install the package lib$python_name"
}

prepare_system() {
    systemd-sysusers --inline 'u linesvc - "Tile and slab inspection" /var/lib/linesvc'
    install -d -m 750 -o linesvc -g linesvc /var/lib/linesvc /var/cache/linesvc
    [[ -d /etc/linesvc ]] || install -d -m 750 -g linesvc /etc/linesvc
    for file in linesvc.yaml environment; do
        [[ -e /etc/linesvc/$file ]] || install -m 640 -g linesvc $file /etc/linesvc/
    done
}

# The `complete` marker is written last, so that an interrupted build is repeated.
build_release() {
    echo "Building $release"
    rm -rf "$release"
    "$python" -m venv --without-pip "$release"
    "$release/bin/python" "$(echo wheels/pip-*.whl)/pip" --isolated install --quiet --no-index --no-deps \
        --no-cache-dir --disable-pip-version-check wheels/*.whl
    mkdir "$release/share/linesvc" -p
    tar --create --exclude ./wheels . | tar --extract --no-same-owner --no-same-permissions -C "$release/share/linesvc"
    sync --file-system "$release"
    touch "$release/complete"
}

activate_release() {
    local share_directory=$1/share/linesvc
    install -D -m 755 "$share_directory/linesvc" /usr/local/bin/linesvc
    install -D -m 644 -t /etc/systemd/system "$share_directory/linesvc.service"
    install -D -m 644 -t /etc/udev/rules.d "$share_directory/70-linesvc-usb3.rules"
    install -D -m 644 -t /etc/sysctl.d "$share_directory/60-linesvc-gige.conf"
    ln -sfn "$1" $install_directory/next
    mv -T $install_directory/next $install_directory/current
    sync $install_directory /etc/systemd/system/linesvc.service
    systemctl daemon-reload
}

apply_camera_settings() {
    { udevadm control --reload && udevadm trigger --subsystem-match usb; } 2>/dev/null ||
        echo "The USB camera rule takes effect after a reboot."
    /lib/systemd/systemd-sysctl /etc/sysctl.d/60-linesvc-gige.conf ||
        echo "The network buffer sizes take effect after a reboot."
}

check_bundle
mkdir -p $install_directory/releases
exec {lock_fd}<$install_directory
flock --nonblock "$lock_fd" || exit_with_error "another installation is in progress"
release=$install_directory/releases/$(get_release_field version)-$(sha256sum SHA256SUMS | cut -c-8)
previous_release=$(readlink $install_directory/current || true)

prepare_system
[[ -e $release/complete ]] || build_release

echo "Checking the config and the active models with the new release"
(cd / && LINESVC_RELEASE=$release nice sh "$release/share/linesvc/linesvc" check $config_path --models-only) ||
    exit_with_error "this release cannot run $config_path or its models. The service is unchanged"

activate_release "$release"
apply_camera_settings
if [[ -z $previous_release ]]; then
    systemctl enable --now --quiet linesvc || exit_with_error "the service did not start; see: journalctl -u linesvc"
elif ! systemctl try-restart linesvc; then
    activate_release "$previous_release"
    systemctl restart linesvc
    exit_with_error "this release did not start, and was rolled back; see: journalctl -u linesvc"
fi

# The previous release is kept, so that its installer can roll back without a rebuild.
if [[ $release != "$previous_release" ]]; then
    for old_release in "$install_directory"/releases/*; do
        [[ $old_release == "$release" || $old_release == "$previous_release" ]] || rm -rf "$old_release"
    done
fi
echo "linesvc $(get_release_field version) is installed, and the service is $(systemctl is-active linesvc || true)."
echo "Its config is $config_path, and its manual is in $install_directory/current/share/linesvc/docs."
