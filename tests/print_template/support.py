"""Small printed products, and their training with or without the other scorers."""

from linesvc.image_io import encode_png
from linesvc.models.print_template.scorer import PrintHyperparameters
from linesvc.models.print_template.trainer import fit_scorer
from linesvc.models.trainer import TrainingPart, TrainingSet
from linesvc.parallel import ignore_progress
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.samples import Sample
from linesvc.simulation.decors import generate_print_files
from linesvc.simulation.printed_tiles import PrintedProduct
from linesvc.training.trainer import train_inspector

SHAPE = (208, 272)
PRINT_FILES = generate_print_files("marble", 6, *SHAPE)
PRODUCT = PrintedProduct(PRINT_FILES[:4])
SURFACE_PRODUCT = PrintedProduct(PRINT_FILES[:4], colour=False, on_belt=False)


def write_samples(images, directory, label="good"):
    samples = [Sample(directory / f"{label}-{index}.png", label) for index in range(len(images))]
    for sample, image in zip(samples, images, strict=True):
        sample.path.write_bytes(encode_png(image))
    return samples


def train_on_images(images, directory, **options):
    return train_inspector(write_samples(images, directory), "linesvc", **options)


def fit_on_samples(samples, hyperparameters=None, localizer=None):
    """Fit the print template scorer alone, by default on frames that show only surface."""
    parts = [
        TrainingPart(sample, localizer or PartLocalizer(), index, index, 0, sample.load_image().size)
        for index, sample in enumerate(samples)
    ]
    return fit_scorer(TrainingSet(parts), hyperparameters or PrintHyperparameters(), ignore_progress)


def generate_images(product, count, first_number=0):
    return [product.generate_tile(first_number + index).image for index in range(count)]
