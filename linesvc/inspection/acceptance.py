"""Matching of defects with a recipe's allowances. It runs in the line process, so it imports no NumPy."""

from collections.abc import Sequence

from linesvc.config.rules import Allowance
from linesvc.results import Defect


def find_disallowed_defects(defects: Sequence[Defect], allowances: Sequence[Allowance]) -> list[Defect]:
    """Return the defects that remain after a maximum bipartite matching with the allowances."""
    assignments: list[list[Defect]] = [[] for _ in allowances]

    def assign_defect(defect: Defect, visited: set[int]) -> bool:
        """Search for an augmenting path."""
        for index, (allowance, assigned) in enumerate(zip(allowances, assignments, strict=True)):
            if index in visited or not _is_defect_allowed(defect, allowance):
                continue
            visited.add(index)
            if len(assigned) < allowance.count:
                assigned.append(defect)
                return True
            for position, other in enumerate(assigned):
                if assign_defect(other, visited):
                    assigned[position] = defect
                    return True
        return False

    return [defect for defect in defects if not assign_defect(defect, set())]


def _is_defect_allowed(defect: Defect, allowance: Allowance) -> bool:
    limits = (
        (allowance.max_area_mm2, defect.area_mm2),
        (allowance.max_length_mm, defect.length_mm),
        (allowance.max_area_px, defect.area_px),
        (allowance.max_strength, defect.strength),
    )
    return (
        (allowance.kind or defect.kind).casefold() == defect.kind.casefold()
        and allowance.zone in (None, defect.zone)
        and all(limit is None or (value is not None and value <= limit) for limit, value in limits)
    )
