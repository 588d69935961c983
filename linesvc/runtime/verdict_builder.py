"""Builds the published verdict of a part, and the records that are stored for it."""

import time

from msgspec.structs import asdict, replace

from linesvc.ipc_messages import RecordVerdict
from linesvc.results import InspectionResult, Verdict, ViewSummary
from linesvc.runtime.active_recipe import ActiveRecipe
from linesvc.runtime.part_tracker import TrackedPart
from linesvc.storage.verdicts import format_key


class VerdictBuilder:
    def __init__(self, run_id: str, is_shadow: bool) -> None:
        self._run_id, self._is_shadow = run_id, is_shadow

    def build_records(
        self, part: TrackedPart, result: InspectionResult, next_part: TrackedPart | None
    ) -> list[RecordVerdict]:
        """The first record holds the part's verdict.

        With several views, each follows as a capture of its own recipe, with its own result and image.
        """
        verdict = Verdict(
            **asdict(result),
            run=self._run_id,
            part=part.number,
            plc_id=part.plc_id,
            lot=part.lot,
            lane=part.recipe.settings.select_lane(result),
            shadow=self._is_shadow,
            latency_ms=round(1000 * (time.monotonic() - part.opened_at), 3),
            time=time.time(),
            opened_at=part.opened_at,
            next_opened_at=next_part.opened_at if next_part else None,
        )
        _set_recipe_fields(verdict, part.recipe)
        if len(part.views) == 1:
            return [RecordVerdict(verdict=verdict, frame_ref=part.views[0].frame_ref)]
        view_records = []
        for index, view in enumerate(part.views):
            assert view.result
            run_id, name = f"{self._run_id}v{index}", view.recipe.view_name
            view_verdict = replace(verdict, **asdict(view.result), run=run_id, view=name)
            _set_recipe_fields(view_verdict, view.recipe)
            view_records.append(RecordVerdict(verdict=view_verdict, frame_ref=view.frame_ref))
        verdict.views = [_summarize_view(record.verdict) for record in view_records]
        return [RecordVerdict(verdict=verdict), *view_records]


def _set_recipe_fields(verdict: Verdict, recipe: ActiveRecipe) -> None:
    verdict.recipe, verdict.rules_version = recipe.number, recipe.rules_version
    verdict.model, verdict.version = recipe.model_id, recipe.version_number


def _summarize_view(verdict: Verdict) -> ViewSummary:
    return ViewSummary(
        name=verdict.view or "",
        key=format_key(verdict.run, verdict.part),
        recipe=verdict.recipe,
        version=verdict.version,
        model=verdict.model,
        verdict=verdict.verdict,
        score=verdict.score,
        threshold=verdict.threshold,
    )
