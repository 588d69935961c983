"""Test doubles for the line's pure logic."""

from dataclasses import replace

from hypothesis import settings

from linesvc.config.recipe import RecipeSettings
from linesvc.ipc_messages import CameraSetup, FrameEvent, FrameRef, LoadModel
from linesvc.runtime.active_recipe import ActiveRecipe

DETERMINISTIC_SETTINGS = settings(max_examples=150, deadline=None, derandomize=True, database=None)
FRAME_REF = FrameRef(0, 1, (8, 8), "uint8")
MODEL_KEY = "model"


class FakeClock:
    now = 0.0

    def __call__(self):
        return self.now


def create_recipe(deadline_ms=300, number=1, fault=None, view_names=("",)):
    load_request = None if fault else LoadModel(key=MODEL_KEY, path="", rules={})
    recipe = ActiveRecipe(
        RecipeSettings(deadline_ms=deadline_ms), CameraSetup(key=""), number, None, load_request, fault
    )
    first, *later = (replace(recipe, view_name=name) for name in view_names)
    return replace(first, later_views=tuple(later))


def create_frame(counter=1, timestamp=0.0, stream_id="a", frame_ref=FRAME_REF, **fields):
    return FrameEvent(
        stream_id=stream_id, counter=counter, timestamp=timestamp, setup_key="", frame_ref=frame_ref, **fields
    )


def deliver_frame(part, frame):
    """Attach `frame` as the coordinator does, and return its view."""
    view = part.views[frame.view_index]
    view.frame, view.is_frame_expected = frame, False
    return view
