"""Accuracy and inference time of anomalib's AnomalyDINO and PatchCore on one of our datasets.

anomalib needs PyTorch, so give it an environment of its own, and run this from the project's root:

    python -m venv ~/peers-venv && ~/peers-venv/bin/pip install anomalib==2.9.0 simplejpeg
    ~/peers-venv/bin/python -m benchmarks.peers TRAINING_DIR TEST_DIR

Each peer is trained on the good images of TRAINING_DIR with anomalib's defaults, except that PatchCore's
coreset is capped. The weights come from the Hugging Face hub. Recall is read off the test set's ROC curve,
which favours the peers: linesvc fixes its threshold during training. Times are the median CPU time on one
core for preprocessing and inference, without decoding.
"""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from linesvc.samples import Sample
from linesvc.training.dataset import read_dataset

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # importing OpenVINO would send telemetry

PEER_NAMES = ("AnomalyDINO", "PatchCore")
FALSE_REJECT_RATE = 0.02
DEFAULT_MAX_CORESET_SIZE = 4000  # patches; anomalib's ratio of 10% is very slow to select on a CPU
DEFAULT_PATCHCORE_BACKBONE = "wide_resnet50_2"

ScoreFunction = Callable[[np.ndarray], float]


def fit_peer(
    name: str,
    samples: Sequence[Sample],
    max_coreset_size: int = DEFAULT_MAX_CORESET_SIZE,
    patchcore_backbone: str = DEFAULT_PATCHCORE_BACKBONE,
) -> ScoreFunction:
    """Train the peer `name` on the good `samples`. Return a function that scores an image on one thread."""
    import torch
    from anomalib.models import AnomalyDINO, Patchcore

    torch.manual_seed(0)
    np.random.seed(0)  # PatchCore's random projection uses the global generator
    torch.set_grad_enabled(False)
    peer = AnomalyDINO() if name == "AnomalyDINO" else Patchcore(backbone=patchcore_backbone)

    def preprocess_image(image: np.ndarray) -> torch.Tensor:
        rgb = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_BGR2RGB)
        pixels = rgb.astype(np.float32) / np.iinfo(image.dtype).max
        return peer.pre_processor.transform(torch.from_numpy(pixels).permute(2, 0, 1)[None])

    peer.model.eval()  # batch normalisation keeps its pretrained statistics
    peer.model.training = True  # the top-level module alone, which then collects embeddings
    for sample in samples:
        if sample.is_good:
            peer.model(preprocess_image(sample.load_image()))
    if name == "PatchCore":
        patch_count = sum(map(len, peer.model.embedding_store))
        peer.coreset_sampling_ratio = min(peer.coreset_sampling_ratio, max_coreset_size / patch_count)
    peer.fit()
    peer.model.eval()
    torch.set_num_threads(1)
    return lambda image: float(peer.model(preprocess_image(image)).pred_score)


def score_samples(score_image: ScoreFunction, samples: Sequence[Sample]) -> tuple[list[float], float]:
    """Return the score of each sample, and the median CPU time per image in ms."""
    score_image(samples[0].load_image())  # warm-up
    scores, times_ms = [], []
    for sample in samples:
        image = sample.load_image()
        start_time = time.process_time()
        scores.append(score_image(image))
        times_ms.append(1000 * (time.process_time() - start_time))
    return scores, float(np.median(times_ms))


def compute_recall(labels: Sequence[bool], scores: Sequence[float], false_reject_rate: float) -> float:
    """Return the highest recall of any threshold that rejects at most `false_reject_rate` of good images."""
    false_reject_rates, recalls, _ = roc_curve(labels, scores, drop_intermediate=False)
    return float(recalls[false_reject_rates <= false_reject_rate].max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("training_directory", type=Path)
    parser.add_argument("test_directory", type=Path)
    parser.add_argument("--peer", choices=PEER_NAMES, action="append", help="default: both")
    parser.add_argument("--max-coreset-size", type=int, default=DEFAULT_MAX_CORESET_SIZE, help="in patches")
    parser.add_argument("--patchcore-backbone", default=DEFAULT_PATCHCORE_BACKBONE, help="a timm model name")
    options = parser.parse_args()
    training_samples = read_dataset(options.training_directory, "defects")
    test_samples = read_dataset(options.test_directory, "defects")
    labels = [sample.is_defective for sample in test_samples]
    if not (training_count := sum(sample.is_good for sample in training_samples)):
        parser.error(f"{options.training_directory} has no good images")
    if len(set(labels)) < 2:
        parser.error(f"{options.test_directory} must have both good and defective images")

    print(
        f"anomalib {version('anomalib')}; {training_count} good training images; "
        f"{labels.count(False)} good and {labels.count(True)} defective test images\n\n"
        f"| Peer | AUROC | Recall at {FALSE_REJECT_RATE:.0%} false rejects | ms per image |\n"
        "|---|---|---|---|",
        flush=True,
    )
    for name in options.peer or PEER_NAMES:
        score_image = fit_peer(name, training_samples, options.max_coreset_size, options.patchcore_backbone)
        scores, median_ms = score_samples(score_image, test_samples)
        auroc, recall = roc_auc_score(labels, scores), compute_recall(labels, scores, FALSE_REJECT_RATE)
        print(f"| {name} | {auroc:.3f} | {recall:.0%} | {median_ms:.0f} |", flush=True)


if __name__ == "__main__":
    main()
