"""Training refuses the images that would weaken a guard, and names them."""

import cv2
import numpy as np
import pytest

from linesvc.errors import DatasetError
from linesvc.preprocessing.frame_validation import InvalidFrameError
from linesvc.training.localization import fit_localizer
from tests.detection.scenes import Scene, make_disc, make_rectangle, write_samples

SCENE = Scene(size=(200, 160))
TILE, SURFACE = make_rectangle(150, 110), make_rectangle(900, 900)


def rotate_image(image, angle, fill):
    matrix = cv2.getRotationMatrix2D((100, 80), angle, 1)
    return cv2.warpAffine(image, matrix, image.shape[1::-1], borderValue=(fill,) * 3)


# The shape of the other images, the odd image of each seed, and a part of the message.
ODD_IMAGES = {
    "size": (TILE, lambda seed: Scene(size=(260, 200)).render(TILE, seed), "frame size"),
    "size, no belt": (SURFACE, lambda seed: Scene(size=(100, 80)).render(SURFACE, seed), "frame size"),
    "no belt": (TILE, lambda seed: SCENE.render(SURFACE, seed), "the belt"),
    "other belt": (TILE, lambda seed: Scene((200, 160), belt=230).render(TILE, seed), "the belt"),
    "grey": (TILE, lambda seed: SCENE.render(TILE, seed)[..., 1], "colour and grey"),
    "hue": (
        TILE,
        lambda seed: Scene((200, 160), colour=(190, 150, 90)).render(TILE, seed),
        "product's colour",
    ),
    "black corners": (
        SURFACE,
        lambda seed: rotate_image(SCENE.render(SURFACE), seed - 5, 0),
        "rotated copies",
    ),
    "white corners": (
        SURFACE,
        lambda seed: rotate_image(SCENE.render(SURFACE), -seed, 255),
        "rotated copies",
    ),
}


@pytest.mark.parametrize("is_retraining", [False, True])
@pytest.mark.parametrize("name", ODD_IMAGES)
def test_odd_images_are_rejected_by_name(name, is_retraining, tmp_path):
    shape, render_odd, message = ODD_IMAGES[name]
    samples = write_samples(SCENE.render_set(shape, 7) + [render_odd(seed) for seed in (7, 8, 9)], tmp_path)
    previous = fit_localizer(samples[:7]) if is_retraining else None
    with pytest.raises(DatasetError, match=message) as error:
        fit_localizer(samples, previous=previous)
    assert [sample for sample in samples if str(sample.path) in str(error.value)] == samples[7:]


def test_belt_of_minority_is_not_dropped(tmp_path):
    with pytest.raises(DatasetError, match="the belt"):
        fit_localizer(write_samples(SCENE.render_set(TILE, 4) + SCENE.render_set(SURFACE, 6), tmp_path))


def test_retraining_retains_every_guard(tmp_path):
    previous = fit_localizer(write_samples(SCENE.render_set(TILE), tmp_path / "first"))
    larger = SCENE.render_set(make_rectangle(160, 115), gain=0.5)
    retrained = fit_localizer(write_samples(larger, tmp_path / "larger"), previous=previous)
    assert (retrained.limits, retrained.size_limits) == (previous.limits, previous.size_limits)
    assert retrained.background is previous.background
    cut_off = SCENE.render_set(TILE, pose=(40, 0, 1))
    with pytest.raises(DatasetError, match="cut off"):
        fit_localizer(write_samples(cut_off, tmp_path / "cut"), previous=previous)


def test_guards_are_checked_on_every_good_image(tmp_path):
    images = SCENE.render_set(TILE, 50)
    empty = SCENE.render(make_disc(-1))
    assert fit_localizer(write_samples([*images[:9], empty], tmp_path / "one")).background
    images[1::3] = [empty] * len(images[1::3])  # none of these is in the survey
    with pytest.raises(DatasetError, match="could not inspect 17 of the 50"):
        fit_localizer(write_samples(images, tmp_path / "many"))


def test_individually_cropped_images_train(tmp_path):
    sizes = np.random.default_rng(0).integers(100, 300, (10, 2)).tolist()
    localizer = fit_localizer(write_samples([Scene(size).render(SURFACE) for size in sizes], tmp_path))
    assert localizer.localize_part(Scene((133, 207)).render(SURFACE)).pose is None


def test_line_scan_frames_share_only_their_width(tmp_path):
    images = [Scene((200, rows)).render(SURFACE) for rows in range(300, 400, 10)]
    localizer = fit_localizer(write_samples(images, tmp_path))
    localizer.localize_part(Scene((200, 423)).render(SURFACE))
    for size in ((220, 350), (200, 150)):
        with pytest.raises(InvalidFrameError, match="camera geometry"):
            localizer.localize_part(Scene(size).render(SURFACE))
