"""The steps of the installation test. `run.sh` runs this under systemd in a container, once per boot."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

TEST_DIRECTORY = Path("/proof")
DATA_DIRECTORY = Path("/var/lib/linesvc")
CONFIG_PATH = Path("/etc/linesvc/linesvc.yaml")
CURRENT_RELEASE = Path("/opt/linesvc/current")
PYTHON_PATH = CURRENT_RELEASE / "bin/python"

REPLAY_CONFIG = """
data_dir: /var/lib/linesvc
camera: {replay: {folder: /srv/tiles/replay, rate: 4}}
recipes: [{number: 1, model: /srv/tiles/tile.model, teaching: /srv/tiles/training, deadline_ms: 2000}]
"""
DATASET_SCRIPT = """
from pathlib import Path
from linesvc.simulation.tiles import Product
product = Product(vein_strength=0.5)
product.write_dataset(Path("/srv/tiles/training"), good_count=16)
product.write_dataset(Path("/srv/tiles/replay"), 3, 1, kinds=["crack"], first_number=100)
"""


def run_command(command: str, check: bool = True) -> str:
    result = subprocess.run(command, shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert result.returncode == 0 or not check, f"{command} exited with {result.returncode}:\n{result.stdout}"
    return result.stdout.strip()


def get_unit_property(name: str) -> str:
    return run_command(f"systemctl show linesvc --value --property {name}")


def fetch_status() -> dict:
    with suppress(OSError), urlopen("http://127.0.0.1:8080/api/status", timeout=2) as response:
        return json.load(response)
    return {}


def is_ready() -> bool:
    return bool(fetch_status().get("ready"))


def wait_until(predicate: Callable[[], object], timeout_s: float = 120) -> float:
    """Poll `predicate` until it is true, and return the elapsed seconds."""
    start_time = time.monotonic()
    while not predicate():
        assert time.monotonic() - start_time < timeout_s, f"timeout after {timeout_s} s: {fetch_status()}"
        time.sleep(0.05)
    return time.monotonic() - start_time


def measure_startup(command: str) -> float:
    """Return the seconds from the start of `command` until the line is ready."""
    start_time = time.monotonic()
    run_command(command)
    wait_until(is_ready)
    return time.monotonic() - start_time


def assert_parts_are_sorted() -> None:
    """Check that the example subscriber diverts the one defective tile in every four."""
    script_path = CURRENT_RELEASE / "share/linesvc/examples/subscriber.py"
    with subprocess.Popen([PYTHON_PATH, script_path], stdout=subprocess.PIPE, text=True) as subscriber:
        assert subscriber.stdout
        action_stream = (line.split()[0] for line in subscriber.stdout if re.match(r"\w+ part \d", line))
        actions = [next(action_stream) for _ in range(12)][4:]
        subscriber.kill()
    assert sorted(actions) == ["divert"] * 2 + ["release"] * 6, actions


def read_persistent_files() -> dict[Path, bytes]:
    """Return the contents of the files that an upgrade must preserve."""
    paths = [CONFIG_PATH, *DATA_DIRECTORY.glob("recipes/**/*"), *DATA_DIRECTORY.glob("labels/**/*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def create_release(version: str, edit_command: str = "true") -> Path:
    """Copy the bundle as `version`, run `edit_command` in the copy, and return its installer's path."""
    directory = shutil.copytree(TEST_DIRECTORY / "bundle", TEST_DIRECTORY / version)
    run_command(f"cd {directory} && sed -i 's/^version=.*/version={version}/' RELEASE && {edit_command}")
    run_command(
        f"cd {directory} && cut -c 67- SHA256SUMS | xargs -d '\\n' sha256sum >new && mv new SHA256SUMS"
    )
    return directory / "install.sh"


def check_installation() -> str:
    run_command(f"{TEST_DIRECTORY}/bundle/install.sh")
    wait_until(fetch_status)
    assert not fetch_status()["ready"]
    assert (get_unit_property("ActiveState"), get_unit_property("NRestarts")) == ("active", "0")
    return f"runs without a camera or model, with status: {get_unit_property('StatusText')}"


def check_hardening() -> str:
    summary = run_command("systemd-analyze security linesvc").splitlines()[-1]
    exposure = float(re.findall(r"[\d.]+", summary)[-1])
    assert exposure < 3
    process_directory = Path("/proc", get_unit_property("MainPID"))
    assert process_directory.owner() == "linesvc"
    assert "Seccomp:\t2" in (process_directory / "status").read_text()
    write_command = f"nsenter --mount --target {process_directory.name} touch /etc/written"
    assert "Read-only" in run_command(write_command, check=False)
    assert not run_command("systemd-analyze verify linesvc.service")
    return f"exposure {exposure}; dedicated user, system calls filtered, system read-only"


def check_commissioning() -> str:
    run_command("install -d -o linesvc /srv/tiles")
    subprocess.run([PYTHON_PATH, "-c", DATASET_SCRIPT], check=True)
    run_command("linesvc train /srv/tiles/training --out /srv/tiles/tile.model")
    CONFIG_PATH.write_text(REPLAY_CONFIG)
    run_command(f"systemctl stop linesvc && linesvc check {CONFIG_PATH}")
    startup_s = measure_startup("systemctl start linesvc")
    assert_parts_are_sorted()
    return f"trained, checked, ready in {startup_s:.1f} s, and sorting"


def check_gentl_producer() -> str:
    (producer_path,) = CURRENT_RELEASE.glob("lib/*/site-packages/genicam/**/viky.cti")
    camera_section = f"camera: {{producer: {producer_path}, serial: 1, trigger: free}}"
    CONFIG_PATH.write_text(re.sub("camera: .*", camera_section, REPLAY_CONFIG))
    startup_s = measure_startup("systemctl restart linesvc")
    camera_pid = fetch_status()["processes"]["camera"]
    assert "viky.cti" in Path(f"/proc/{camera_pid}/maps").read_text()
    CONFIG_PATH.write_text(REPLAY_CONFIG)
    measure_startup("systemctl restart linesvc")
    return f"a GenICam camera opens inside the sandbox; ready in {startup_s:.1f} s"


def check_watchdog() -> str:
    suspended_pid = get_unit_property("MainPID")
    os.kill(int(suspended_pid), signal.SIGSTOP)
    recovery_s = wait_until(lambda: get_unit_property("MainPID") not in (suspended_pid, "0") and is_ready())
    assert "Watchdog timeout" in run_command("journalctl -u linesvc")
    assert_parts_are_sorted()
    return f"a suspended daemon is replaced and ready in {recovery_s:.1f} s"


def check_shutdown() -> str:
    run_command("systemctl stop linesvc")
    assert (get_unit_property("Result"), get_unit_property("ExecMainStatus")) == ("success", "0")
    assert not run_command("find /proc -maxdepth 1 -user linesvc 2>/dev/null", check=False)
    assert not os.listdir("/dev/shm")  # noqa: PTH208
    startup_s = measure_startup("systemctl start linesvc")
    return f"no process or shared memory remains; ready again in {startup_s:.1f} s"


def check_truncated_cache() -> str:
    run_command("systemctl stop linesvc")
    cache_paths = list(Path("/var/cache/linesvc").rglob("*.nb[ic]"))
    assert cache_paths
    for path in cache_paths:
        path.write_bytes(b"")
    startup_s = measure_startup("systemctl start linesvc")
    return f"ready in {startup_s:.1f} s after Numba's cache files were truncated"


def check_backup_and_restore() -> str:
    wait_until(lambda: len(list(DATA_DIRECTORY.glob("labels/**/*.json"))) >= 16)
    run_command(f"linesvc backup {CONFIG_PATH} /srv/tiles/backup.zip")
    run_command(f"linesvc restore {CONFIG_PATH} /srv/tiles/backup.zip")
    assert not run_command(f"find {DATA_DIRECTORY} ! -user linesvc")
    assert_parts_are_sorted()
    return "run by root on a running line, they leave all data owned by the service user"


def check_upgrade() -> str:
    expected_files = read_persistent_files()
    previous_start = get_unit_property("InactiveExitTimestampMonotonic")
    run_command(str(create_release("99.0")))
    assert get_unit_property("InactiveExitTimestampMonotonic") != previous_start
    assert "/releases/99.0-" in Path("/proc", get_unit_property("MainPID"), "cmdline").read_text()
    start_us = int(get_unit_property("ActiveEnterTimestampMonotonic"))
    downtime_s = (start_us - int(get_unit_property("ActiveExitTimestampMonotonic"))) / 1e6
    wait_until(is_ready)
    assert_parts_are_sorted()
    assert read_persistent_files() == expected_files
    return f"down for {downtime_s:.1f} s; {len(expected_files)} config, model and label files unchanged"


def check_failed_upgrades() -> str:
    expected_files, expected_pid = read_persistent_files(), get_unit_property("MainPID")
    corrupt_installer = create_release("99.1")
    os.truncate(next(corrupt_installer.parent.glob("wheels/numpy-*")), 1000)
    assert "corrupt" in run_command(str(corrupt_installer), check=False)
    assert get_unit_property("MainPID") == expected_pid
    failing_installer = create_release(
        "99.2", "sed -i 's,^ExecStart=.*,ExecStart=/bin/false,' linesvc.service"
    )
    assert "rolled back" in run_command(str(failing_installer), check=False)
    assert CURRENT_RELEASE.resolve().name.startswith("99.0-")
    wait_until(is_ready)
    assert_parts_are_sorted()
    assert read_persistent_files() == expected_files
    return "a corrupt bundle is rejected, and a release that cannot start is rolled back"


def check_reboot() -> str:
    wait_until(is_ready)
    assert_parts_are_sorted()
    return "the service starts automatically and sorts parts"


FIRST_BOOT_STEPS = (
    check_installation,
    check_hardening,
    check_commissioning,
    check_gentl_producer,
    check_watchdog,
    check_shutdown,
    check_truncated_cache,
    check_backup_and_restore,
    check_upgrade,
    check_failed_upgrades,
)
SECOND_BOOT_STEPS = (check_reboot,)


def main() -> None:
    steps, marker_path = FIRST_BOOT_STEPS, TEST_DIRECTORY / "installed"
    if marker_path.exists():
        steps, marker_path = SECOND_BOOT_STEPS, TEST_DIRECTORY / "passed"
    try:
        for step in steps:
            print(f"ok  {step.__name__.removeprefix('check_').replace('_', ' ')}: {step()}")
        marker_path.touch()
    except Exception:
        print(run_command("journalctl -u linesvc --lines 40 --no-pager"))
        raise


if __name__ == "__main__":
    main()
