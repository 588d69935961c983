"""The images on the conveyor. A file's name starts with its ground truth, and only `good` may be released."""

from dataclasses import replace

import cv2
import numpy as np

from linesvc.config.rules import Rules
from linesvc.image_io import encode_png
from linesvc.simulation.tiles import Product

PRODUCT = Product(256, 192, colour=True, vein_strength=0.3)
DEFECT_RULES = {"allow": [{"max_area_px": 60}]}
SPECK_RADIUS_PX = 2
NORMAL_SCENE = "normal"


def write_scenes(directory, inspector):
    """Write the files `LABEL-SCENE-INDEX.png`.

    The normal scene and the defects of the others are tiles that the model classifies correctly as they are,
    so any error is due to the runtime or to the degradation.
    """

    def select_tiles(defect, size, count, strength=1.0):
        tiles = (
            PRODUCT.generate_tile(100 + index, defect, size=size, strength=strength) for index in range(count)
        )
        expected = "reject" if defect else "pass"
        rules = Rules(defects=DEFECT_RULES)
        return [tile.image for tile in tiles if inspector.inspect(tile.image, rules).verdict == expected]

    good, dotted = select_tiles(None, None, 24), select_tiles("dot", 24, 12)
    cracked = select_tiles("crack", 80, 10, strength=0.3)  # faint, so that blur can hide them
    assert good and dotted and cracked
    unprinted = replace(PRODUCT, vein_strength=0).generate_tile(1).image
    blank = _degrade_image(np.broadcast_to(unprinted.mean(axis=(0, 1)), unprinted.shape), 0, 1)
    images_by_name = {
        f"good-{NORMAL_SCENE}": good,
        f"dot-{NORMAL_SCENE}": dotted,
        f"black-{NORMAL_SCENE}": [np.zeros_like(good[0])],
        "crack-defocus": [_degrade_image(image, blur, 1) for image in cracked for blur in (0.9, 1.4, 3)],
        "crack-dim light": [_degrade_image(image, 0, gain) for image in cracked for gain in (0.6, 0.4, 0.2)],
        "foreign-wrong product": [
            PRODUCT.generate_tile(200 + index, shade=shade).image for index, shade in enumerate((11, 16, 25))
        ]
        + [np.ascontiguousarray(image[..., ::-1]) for image in good[:3]],
        "bad-allowed speck": [_add_speck(image) for image in (blank, *dotted[:3], *cracked[:3])],
    }
    directory.mkdir()
    for name, images in images_by_name.items():
        for index, image in enumerate(images):
            (directory / f"{name}-{index}.png").write_bytes(encode_png(image))
    return directory


def _degrade_image(image, blur_px, gain):
    """The sensor adds its noise after the lens and the lamp."""
    scene = image.astype(np.float32)
    scene = cv2.GaussianBlur(scene, (0, 0), blur_px) if blur_px else scene
    noise_sigma = PRODUCT.noise_sigma * (1 if blur_px else np.sqrt(1 - gain**2) or 1)
    noise = np.random.default_rng(0).normal(0, noise_sigma, scene.shape)
    return np.clip(np.rint(gain * scene + noise), 0, 255).astype(np.uint8)


def _add_speck(image):
    return cv2.circle(image.copy(), (60, 50), SPECK_RADIUS_PX, (20, 20, 20), cv2.FILLED)
