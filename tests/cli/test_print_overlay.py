import cv2
import numpy as np

import linesvc
from linesvc.image_io import read_image
from linesvc.simulation.printed_tiles import PrintedProduct
from linesvc.simulation.tiles import Product


def test_overlay_shows_a_printed_tile_beside_its_template(run_cli, tmp_path):
    print_files = [Product(200, 160, colour=True, seed=seed).generate_tile(0).image for seed in (1, 2)]
    product = PrintedProduct(print_files)
    model_path = tmp_path / "printed.model"
    linesvc.train_model(product.write_dataset(tmp_path / "printed", 8), method="linesvc").save(model_path)
    tile = product.generate_tile(50, "stain", strength=5)
    tile.write_files(tmp_path, "tile")
    assert ", face " in run_cli("inspect", model_path, tmp_path / "tile.png", "--overlays", tmp_path).stdout
    _, _, template = np.hsplit(read_image(tmp_path / "tile.png.overlay.jpg"), 3)
    clean_image = product.generate_tile(50).image
    template_error, defect_contrast = (
        cv2.absdiff(image, clean_image)[tile.mask].mean() for image in (template, tile.image)
    )
    assert template_error < defect_contrast / 3
