"""The grade classifier and the baselines, from a training directory to an inspection result."""

import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from benchmarks import plain_marble
from linesvc.config.rules import GradeRules, Rules
from linesvc.errors import DatasetError
from linesvc.evaluation.evaluator import inspect_samples
from linesvc.evaluation.metrics import compute_metrics
from linesvc.image_io import encode_png, read_image
from linesvc.inspection.inspector import Inspector
from linesvc.models.baselines import trainer as baseline_trainer
from linesvc.models.baselines.classifiers import NearestNeighbourClassifier
from linesvc.models.baselines.features import FEATURE_EXTRACTORS
from linesvc.models.grading.classifier import FeatureExtractor, GradeClassifier
from linesvc.models.grading.ensemble_trainer import fit_ensemble, fit_stacking
from linesvc.models.grading.gaussian_process_trainer import fit_gaussian_process
from linesvc.models.grading.hyperparameters import GraderHyperparameters
from linesvc.models.grading.scaler_trainer import SampleFeatures
from linesvc.parallel import ignore_progress
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import ReasonCode
from linesvc.simulation.tiles import Product
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector

STONE_PRODUCT = Product(240, 200, colour=True)
MARBLE_DIRECTORY = Path(__file__).parents[3] / "shared/data/marble-grades"


def write_images(directory, images, suffix=".png"):
    for name, image in images.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(directory / f"{name}{suffix}"), image)
    return directory


def train_and_reload(directory, method="linesvc", **options):
    """Train a grader, and return it as loaded from its model file."""
    model_path = directory.parent / "grader.model"
    train_inspector(read_dataset(directory, "grade"), method, **options).inspector.save(model_path)
    return Inspector.load(model_path)


@pytest.fixture(scope="module")
def grade_directory(tmp_path_factory):
    return (
        STONE_PRODUCT.write_dataset(tmp_path_factory.mktemp("grades"), good_count=36, grades="ABC") / "good"
    )


@pytest.fixture(scope="module")
def grading_inspector(grade_directory):
    return train_and_reload(grade_directory)


def test_grader_classifies_rotated_and_noisy_test_images(grading_inspector):
    rng, correct_count = np.random.default_rng(14), 0
    for number, grade in enumerate("ABC" * 6, 100):
        image = np.rot90(STONE_PRODUCT.generate_tile(number, grade=grade).image, number)
        noisy_image = cv2.add(image.copy(), rng.normal(0, 1, image.shape).astype(np.float32), dtype=cv2.CV_8U)
        result = grading_inspector.inspect(noisy_image, Rules())
        assert sum(result.probabilities.values()) == pytest.approx(1, abs=1e-3)
        assert result.grade_number == (0 if result.unsure else "ABC".index(result.grade) + 1)
        correct_count += result.grade == grade and not result.unsure
    assert correct_count >= 16


def test_recipe_sets_confidence_threshold(grading_inspector):
    image = STONE_PRODUCT.generate_tile(100, grade="A").image
    result = grading_inspector.inspect(image, Rules(grade=GradeRules(confidence=0.9999)))
    assert (result.verdict, result.grade, result.unsure, result.grade_number) == ("uninspected", "A", True, 0)
    assert result.reason_code is ReasonCode.LOW_GRADE_CONFIDENCE
    assert result.reason.startswith("unsure of the grade: A has probability 0.")
    assert result.reason.endswith("minimum 0.9999")


def test_out_of_distribution_part_is_uncertain_at_zero_confidence(grading_inspector):
    image = STONE_PRODUCT.generate_tile(100, grade="B").image
    tinted = (image * [0.85, 1, 0.85]).astype(np.uint8)
    shuffled = np.random.default_rng(15).permutation(image.reshape(-1, 3)).reshape(image.shape)
    for outlier, feature_group in (tinted, "colour"), (shuffled, "texture"):
        assert grading_inspector.inspect(outlier, Rules(grade=GradeRules(confidence=0))).verdict != "pass"
        # The shade check would reject the tinted part first.
        result = replace(grading_inspector, shade=None).inspect(
            outlier, Rules(grade=GradeRules(confidence=0))
        )
        assert (result.unsure, result.grade_number, feature_group in result.reason) == (True, 0, True)
        assert result.reason_code is ReasonCode.GRADE_OUT_OF_DISTRIBUTION


def test_hyperparameters_are_applied_and_stored(grade_directory):
    hyperparameters = GraderHyperparameters(max_sample_count=15, nuisance_direction_count=3)
    inspector = train_and_reload(grade_directory, hyperparameters={hyperparameters.type_key: hyperparameters})
    (ensemble,) = inspector.grader.ensembles
    assert (len(ensemble.training_points), len(ensemble.scaler.nuisance_directions)) == (15, 3)
    assert inspector.hyperparameters[hyperparameters.type_key] == hyperparameters


def test_grader_separates_similar_shades_with_four_samples_each(tmp_path):
    product = replace(STONE_PRODUCT, illumination_variation=0.005, vein_strength=0.3)

    def generate_image(number):
        return product.generate_tile(number, shade=2 * (number % 3)).image

    images = {f"{number % 3}/{number}": generate_image(number) for number in range(12)}
    inspector = train_and_reload(write_images(tmp_path / "shades", images))
    predictions = [inspector.inspect(generate_image(number), Rules()).grade for number in range(30, 45)]
    assert sum(map(str.__eq__, predictions, "012" * 5)) >= 14


def test_probabilities_are_calibrated_with_duplicate_samples():
    rng = np.random.default_rng(16)

    def generate_samples(count):
        classes = np.arange(count) % 3
        return classes, [[rng.normal(0.9 * np.eye(6)[grade], 0.6), rng.normal(size=40)] for grade in classes]

    classes, features = generate_samples(150)
    classes, duplicate_groups = np.tile(classes, 2), np.tile(np.arange(150), 2)
    samples = [SampleFeatures(groups) for groups in features * 2]
    ensemble, held_out_logits = fit_ensemble(
        FeatureExtractor(1, 1), samples, classes, duplicate_groups, GraderHyperparameters()
    )
    weights, intercepts, _ = fit_stacking(held_out_logits, classes)
    classes, features = generate_samples(1500)
    odds = np.exp([weights @ ensemble.score_features(groups)[0] + intercepts for groups in features])
    confidence, is_correct = odds.max(axis=1) / odds.sum(axis=1), odds.argmax(axis=1) == classes
    assert ensemble.inverse_length_scales[0] > 2 * ensemble.inverse_length_scales[1]  # group 1 is noise
    for bin_mask in confidence < 0.7, confidence >= 0.7:
        assert is_correct[bin_mask].mean() == pytest.approx(confidence[bin_mask].mean(), abs=0.07)


def test_held_out_logits_exclude_sample_and_its_duplicates():
    points = np.repeat(np.random.default_rng(17).normal(size=(40, 30)) / 8, 3, axis=0)
    classes, squared_distances = np.arange(120) // 3 % 2, cdist(points, points, "sqeuclidean")[None]

    def compute_accuracy(duplicate_groups):
        process = fit_gaussian_process(squared_distances, classes, duplicate_groups, GraderHyperparameters())
        return np.mean(process.held_out_logits.argmax(axis=1) == classes)

    assert compute_accuracy(np.arange(120) // 3) < 0.7 < compute_accuracy(np.arange(120))


def test_grader_trained_on_identical_images_is_uncertain(tmp_path):
    image = np.full((60, 60), 128, np.uint8)
    images = {f"{grade}/{number}": image for grade in "AB" for number in range(2)}
    inspector = train_and_reload(write_images(tmp_path / "constant", images))
    assert isinstance(inspector.grader, GradeClassifier)
    assert inspector.inspect(image, Rules()).unsure


@pytest.mark.parametrize("method", ["linesvc", "marble-paper"])
def test_grader_learns_ten_classes_from_16_bit_tiff(tmp_path, method):
    product = replace(STONE_PRODUCT, width=100, height=100, vein_strength=0.3, illumination_variation=0.01)

    def generate_image(number):
        class_index, image = number % 10, product.generate_tile(number).image
        channel_gains = [1 - 0.13 * (class_index % 5), 1, 0.75 + 0.25 * (class_index // 5)]
        noise = np.random.default_rng(number).uniform(0, 255, image.shape)
        return (image * np.multiply(channel_gains, 256) + noise).astype(np.uint16)

    images = {f"{number % 10 + 1}/{number}": generate_image(number) for number in range(100)}
    directory = write_images(tmp_path / "slabs", images, ".tif")
    assert np.array_equal(read_image(directory / "1/0.tif"), generate_image(0))
    inspector = train_and_reload(directory, method)
    assert inspector.grades == [str(number) for number in range(1, 11)]
    results = {number: inspector.inspect(generate_image(number), Rules()) for number in range(100, 130)}
    assert sum(result.grade_number == number % 10 + 1 for number, result in results.items()) >= 27


def test_marble_features_match_opencv_reference():
    image = STONE_PRODUCT.generate_tile(3).image
    actual, expected = (
        FEATURE_EXTRACTORS["marble-paper"](PartImage(image)),
        plain_marble.extract_features(image),
    )
    assert actual[:384] == pytest.approx(expected[:384], abs=0.005)
    # OpenCV interpolates Lab, which changes a few pixels of the foreground mask.
    assert actual[384:] == pytest.approx(expected[384:], rel=0.1)


def test_baseline_feature_counts_match_papers():
    feature_counts = {
        method.partition(":")[2]: len(extractor(PartImage(STONE_PRODUCT.generate_tile(3).image)))
        for method, extractor in FEATURE_EXTRACTORS.items()
    }
    assert list(feature_counts.values())[:7] == [5, 28, 28, 256, 10, 18, 26]
    marble_variants = "colour-whole", "texture-whole", "structure", "configuration-1", ""
    assert [feature_counts[variant] for variant in marble_variants] == [192, 13, 6, 205, 403]


@pytest.mark.parametrize("class_count", [2, 4])
def test_baseline_classifiers_match_scikit_learn(class_count, monkeypatch):
    monkeypatch.setattr(baseline_trainer, "C_GRID", np.array([5.0]))
    rng, classes = np.random.default_rng(18), np.arange(60) % class_count
    training_vectors, test_vectors = rng.normal(classes[:, None], 1.5, (60, 4)), rng.normal(1, 2, (100, 4))
    svm = baseline_trainer.fit_svm(training_vectors, classes, ignore_progress)
    expected = SVC(C=5, gamma=1).fit(training_vectors * svm.scale, classes).predict(test_vectors * svm.scale)
    assert list(map(svm.predict_class, test_vectors)) == list(expected)
    nearest_neighbour = NearestNeighbourClassifier(training_vectors, classes)
    expected = KNeighborsClassifier(1).fit(training_vectors, classes).predict(test_vectors)
    assert list(map(nearest_neighbour.predict_class, test_vectors)) == list(expected)


def test_insufficient_samples_raise_dataset_error(grade_directory, tmp_path):
    directory = tmp_path / "grades"
    shutil.copytree(grade_directory / "A", directory / "A")
    with pytest.raises(DatasetError, match="two or more grades"):
        train_and_reload(directory)
    (directory / "B").mkdir()
    (directory / "B/1.png").write_bytes(encode_png(STONE_PRODUCT.generate_tile(1).image))
    with pytest.raises(DatasetError, match="grade 'B' needs 2"):
        train_and_reload(directory)
    with pytest.raises(DatasetError, match="defective ones"):
        train_inspector(read_dataset(grade_directory.parent), "tile-paper:LBP")


@pytest.mark.skipif(not MARBLE_DIRECTORY.is_dir(), reason="the marble-grades dataset is missing")
def test_grader_accuracy_on_marble_dataset():
    inspector = train_inspector(read_dataset(MARBLE_DIRECTORY / "teach", "grade"), "linesvc").inspector
    results = inspect_samples(inspector, read_dataset(MARBLE_DIRECTORY / "check", "grade"), Rules())
    metrics = compute_metrics(inspector, results).grades
    assert metrics.accuracy.rate > 0.78
    assert metrics.unsure.rate < 0.25
