import numpy as np

from linesvc.models.print_template.recurrence import find_recurring_faults
from linesvc.results import Defect


def create_parts(kind, positions, face=1, first_key=0):
    defects = [
        Defect(box=(0, 0, 1, 1), area_px=1, zone="face", kind=kind, strength=9, position=tuple(position))
        for position in positions
    ]
    return [(key, face, [defect]) for key, defect in enumerate(defects, first_key)]


def test_spot_recurs_among_scattered_defects():
    scattered = create_parts("ink drop", np.random.default_rng(0).random((40, 2)), first_key=100)
    recurring = create_parts("ink drop", [(0.2 + 0.002 * index, 0.7) for index in range(6)], face=3)
    (fault,) = find_recurring_faults(scattered + recurring)
    assert fault == ("spot", 3, "ink drop", (0.2, 0.7), [0, 1, 2, 3, 4, 5])


def test_nozzle_column_recurs_across_faces_of_either_orientation():
    parts = create_parts("nozzle line", [(0.3, 0.5)] * 2) + create_parts(
        "nozzle line", [(0.7, 0.5)] * 2, 2, 2
    )
    assert find_recurring_faults(parts) == [("column", None, "nozzle line", (0.3, 0.5), [0, 1, 2, 3])]


def test_chance_and_whole_tile_faults_do_not_recur():
    scattered = create_parts("pinhole", np.random.default_rng(1).random((3000, 2)))
    assert find_recurring_faults(scattered + create_parts("banding", [(0.5, 0.5)] * 9)) == []
