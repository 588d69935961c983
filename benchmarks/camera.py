"""Acquisition cost and latency, fault recovery times, and the sensitivity of the image quality monitor.

Run it from the project root as `python -m benchmarks.camera`, because it uses the tests' GenTL producer.
"""

import argparse
import logging
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from itertools import count, pairwise
from pathlib import Path

import cv2
import numpy as np
import zmq
from harvesters.util.pfnc import Dictionary

from linesvc.camera.assembly.free_run import FreeRunAssembler
from linesvc.camera.base import Frame
from linesvc.camera.flat_field import FlatField
from linesvc.camera.image_quality_monitor import REFERENCE_PART_COUNT, ImageQualityMonitor
from linesvc.camera.pixel_formats import decode_buffer
from linesvc.config.camera import FreeRunConfig, OpticsConfig
from linesvc.image_io import find_images, read_image
from linesvc.ipc import decode_message, encode_message, get_endpoint
from linesvc.ipc_messages import CameraSetup, CameraState, FrameEvent, SelectRecipe
from linesvc.runtime.frame_pool import FramePool
from linesvc.runtime.process import start_supervised_process
from linesvc.runtime.specs import FrameAccessSpec, ProcessSpec
from linesvc.simulation.daemon import DaemonProcess
from linesvc.simulation.harness import create_isolated_config
from linesvc.simulation.tiles import Product
from tests.camera.pixel_encoding import PFNC_CODES, encode_payload
from tests.camera.producer_build import open_device_factory
from tests.camera.scenes import generate_vignetting

WIDTH, HEIGHT = 1459, 1142


def measure_cpu_ms(function, repeat_count=40):
    """Return the median CPU time of `function`."""
    durations_s = []
    for _ in range(repeat_count):
        start_time = time.thread_time()
        function()
        durations_s.append(time.thread_time() - start_time)
    return 1000 * np.median(durations_s)


def decode_with_harvesters(raw, format_name, shape):
    values = Dictionary.get_proxy(format_name).expand(raw).reshape(shape)
    return cv2.cvtColor(values, cv2.COLOR_BayerRGGB2BGR) if "Bayer" in format_name else values


def benchmark_costs(work_directory, _):
    image = np.random.default_rng(0).integers(0, 1 << 16, (2048, 2448), np.uint16)
    for name in ("Mono10p", "Mono12p", "Mono12Packed", "BayerRG12p"):
        raw = np.frombuffer(encode_payload(image, name), np.uint8)
        linesvc_ms = measure_cpu_ms(partial(decode_buffer, raw, PFNC_CODES[name], 2448, 2048))
        harvesters_ms = measure_cpu_ms(partial(decode_with_harvesters, raw, name, image.shape), 10)
        speedup = harvesters_ms / linesvc_ms
        print(f"5 MP {name}: {linesvc_ms:.2f} ms; harvesters {harvesters_ms:.2f} ms; {speedup:.1f} times")
    for is_colour in (False, True):
        benchmark_frame_processing(work_directory, is_colour)


def benchmark_frame_processing(work_directory, is_colour):
    product = Product(WIDTH, HEIGHT, is_colour, on_belt=True)
    images = [product.generate_tile(number).image for number in range(8)]
    vignetting = generate_vignetting(WIDTH, HEIGHT)
    illumination = np.dstack([vignetting] * 3) if is_colour else vignetting
    flat_field, gain = FlatField.measure(0.8 * illumination), 1 / illumination
    monitor = ImageQualityMonitor(OpticsConfig(), work_directory / f"{is_colour}.npz")
    assembler = FreeRunAssembler(FreeRunConfig())
    for number in range(2 * REFERENCE_PART_COUNT):
        monitor.add_frame(images[number % 8])
    image, output, counter = images[0], images[0].copy(), count(1)
    steps = {
        "flat field": lambda: flat_field.apply(image),
        "flat field with OpenCV": lambda: cv2.multiply(image, gain, output, dtype=cv2.CV_8U),
        "image quality monitor": lambda: monitor.add_frame(image),
        "free-run assembler": lambda: assembler.add_frame(Frame(next(counter), 0.0, image)),
    }
    timings = ", ".join(f"{name} {measure_cpu_ms(step):.2f} ms" for name, step in steps.items())
    print(f"{WIDTH} x {HEIGHT} {'colour' if is_colour else 'grey'}: {timings}")


@contextmanager
def open_device(work_directory, image):
    """Yield a simulated device that sends `image`, and its `camera` config section."""
    with open_device_factory(work_directory) as create_device:
        (device_directory := work_directory / "camera").mkdir()
        device, section = create_device(device_directory, image.shape[1], image.shape[0])
        with closing(device):
            device.set_scene(image)
            device.enable_noise()
            yield device, section


def benchmark_latency(work_directory, _):
    """Time from the camera's last byte to the `FrameEvent` in the line process."""
    image, pool = Product(WIDTH, HEIGHT).generate_tile(1).image, FramePool.create()
    with (
        open_device(work_directory, image) as (device, section),
        zmq.Context.instance().socket(zmq.ROUTER) as socket,
    ):
        config = create_isolated_config(work_directory, camera=section)
        socket.bind(get_endpoint(work_directory))
        entry_point = "linesvc.runtime.acquisition:run_process"
        spec = ProcessSpec(config, entry_point, FrameAccessSpec(pool.fd), log_level=logging.WARNING)
        process = start_supervised_process("camera", spec)

        def receive_message(message_type):
            while not isinstance(message := decode_message(socket.recv_multipart()[1]), message_type):
                pass
            return message

        socket.send_multipart([socket.recv_multipart()[0], encode_message(CameraSetup(key="key"))])
        receive_message(CameraState)
        latencies_s, copy_times_ms = [], []
        for _ in range(600):
            time.sleep(0.02)
            send_time = device.send_trigger_edge()
            event = receive_message(FrameEvent)
            latencies_s.append(time.monotonic() - send_time)
            pool.free(event.frame_ref)
            copy_times_ms.append(measure_cpu_ms(lambda: pool.free(pool.write(image)), 1))
        process.kill()
    median_ms, p99_ms = 1000 * np.quantile(latencies_s[REFERENCE_PART_COUNT:], (0.5, 0.99))
    copy_ms = np.median(copy_times_ms)
    print(f"frame to line: median {median_ms:.2f} ms, p99 {p99_ms:.2f} ms; the copy is {copy_ms:.2f} ms")


@contextmanager
def run_daemon(work_directory):
    """Yield a ready daemon with two recipes that differ in exposure, and its device."""
    from linesvc.training.dataset import read_dataset
    from linesvc.training.trainer import train_inspector

    product, model_path = Product(320, 240), work_directory / "tile.model"
    samples = read_dataset(product.write_dataset(work_directory / "tiles", good_count=12))
    train_inspector(samples, "linesvc").inspector.save(model_path)
    recipes = [
        {"number": number, "model": model_path, "camera": {"ExposureTime": 990 + 10 * number}}
        for number in (1, 2)
    ]
    with open_device(work_directory, product.generate_tile(99).image) as (device, section):
        disabled_sections = {name: {"enabled": False} for name in ("web", "recording")}
        config = create_isolated_config(work_directory, camera=section, recipes=recipes, **disabled_sections)
        with DaemonProcess(config, log_level=logging.ERROR) as daemon:
            daemon.wait_until_ready()
            yield daemon, device


def benchmark_recovery(work_directory, _):
    with run_daemon(work_directory) as (daemon, device):
        faults = {
            "disconnected cable": (device.disconnect, device.power_cycle),
            "hung producer": (device.set_hung, lambda: device.set_hung(False)),
        }
        for name, (inject_fault, clear_fault) in faults.items():
            detection_times_s, recovery_times_s = [], []
            for iteration in range(6):
                time.sleep(0.5 + 0.04 * iteration)
                daemon.drain_messages()
                start_time = time.monotonic()
                inject_fault()
                daemon.wait_until(lambda: not daemon.heartbeat.ready)
                detection_times_s.append(time.monotonic() - start_time)
                time.sleep(1 + 0.17 * iteration)
                start_time = time.monotonic()
                clear_fault()
                daemon.wait_until_ready()
                recovery_times_s.append(time.monotonic() - start_time)
            print(
                f"{name}: not ready within {max(detection_times_s):.2f} s,"
                f" ready {max(recovery_times_s):.2f} s after the fault is cleared"
            )


def benchmark_changeovers(work_directory, _):
    """Three parts per second, with an exposure change at a random time after every third part."""
    with (
        run_daemon(work_directory) as (daemon, device),
        zmq.Context.instance().socket(zmq.DEALER) as plc_socket,
    ):
        plc_socket.connect(get_endpoint(work_directory))
        for part_index, delay_s in enumerate(np.random.default_rng(0).uniform(0, 1 / 3, 120)):
            device.send_trigger_edge()
            time.sleep(delay_s)
            if part_index % 3 == 1:
                plc_socket.send(encode_message(SelectRecipe(number=2 - part_index // 3 % 2)))
            time.sleep(1 / 3 - delay_s)
        verdicts = daemon.wait_for_verdicts(120)
    change_count = sum(previous.recipe != current.recipe for previous, current in pairwise(verdicts))
    reasons = [verdict.reason for verdict in verdicts if verdict.verdict == "uninspected"]
    print(
        f"{change_count} changes in {len(verdicts)} parts: {len(reasons)} uninspected",
        *set(reasons),
        sep="; ",
    )


def add_dust(image):
    y, x = np.ogrid[-0.45 : 0.55 : len(image) * 1j, -0.6 : 0.4 : image.shape[1] * 1j]
    return (image.T * (1 - 0.4 * np.exp(-(x**2 + y**2) / 0.0008)).T).T


def benchmark_quality_monitor(work_directory, image_directories):
    """Replay each directory twice in name order, from four offsets. Then apply each degradation abruptly."""
    degradations = {
        "blur of 1 px": lambda image: cv2.GaussianBlur(image, (0, 0), 1),
        "blur of 2 px": lambda image: cv2.GaussianBlur(image, (0, 0), 2),
        "half the light": lambda image: image / 2,
        "dust": add_dust,
    }
    for directory in image_directories:
        images = [read_image(path) for path in find_images(directory)]
        part_count = warning_count = 0
        for quarter in range(4):
            reference_path = Path(tempfile.mkdtemp(dir=work_directory)) / "reference.npz"
            monitor = ImageQualityMonitor(OpticsConfig(), reference_path)
            for number in range(max(2 * len(images), 2 * REFERENCE_PART_COUNT)):
                monitor.add_frame(images[(number + quarter * len(images) // 4) % len(images)])
                part_count += 1
                warning_count += bool(monitor.warning)
        print(f"{directory.parent.name}/{directory.name}: warning on {warning_count} of {part_count} parts")
        for name, transform in degradations.items():
            states = []
            for number in range(96):
                image = images[number % len(images)]
                monitor.add_frame(
                    image if number < 32 else transform(image.astype(np.float32)).astype(image.dtype)
                )
                states.append((bool(monitor.warning), bool(monitor.fault)))
            first_warning, first_fault = (
                column.index(True) + 1 if any(column) else "no" for column in zip(*states[32:], strict=True)
            )
            print(f"  {name}: warning at part {first_warning}, uninspected after part {first_fault}")


BENCHMARKS = {
    "costs": benchmark_costs,
    "latency": benchmark_latency,
    "recovery": benchmark_recovery,
    "changes": benchmark_changeovers,
    "optics": benchmark_quality_monitor,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("image_directories", nargs="*", type=Path, help="real images, for `optics`")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as work_directory:
        BENCHMARKS[arguments.benchmark](Path(work_directory), arguments.image_directories)
