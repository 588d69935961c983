"""Recipes, their model versions, and retraining."""

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from msgspec import UNSET, Struct, field
from pydantic import Field

from linesvc.ipc_messages import SelectRecipe
from linesvc.services import captures, labels, model_versions, recalibration, recipes, retraining, teaching
from linesvc.services.captures import CaptureDetails
from linesvc.services.model_versions import ModelSummary, VersionDetails
from linesvc.services.recalibration import RecalibrationOffer
from linesvc.services.recipes import RecipeDetails, RecipeSummary
from linesvc.services.retraining import RetrainingJob, RetrainingManager
from linesvc.services.teaching import TeachingStatus
from linesvc.storage.recipe_document import RecipeTask
from linesvc.web.dependencies import (
    BearerToken,
    CurrentApp,
    CurrentUser,
    RecipeNumber,
    RequestBody,
    ResultLimit,
    ResultOffset,
    SearchText,
)
from linesvc.web.openapi import TypedRoute

router = APIRouter(prefix="/api", tags=["recipes"], route_class=TypedRoute)


class RecipeRequest(RequestBody):
    number: int = Field(ge=1, le=65535)
    name: str
    mm_per_pixel: float | None = None
    task: RecipeTask | None = None
    grades: list[str] = Field(default_factory=list, max_length=64)


class RecipeChangeRequest(RequestBody):
    name: str | None = None
    archived: bool | None = None
    task: RecipeTask | None = None
    grades: list[str] | None = Field(default=None, max_length=64)
    revision: int | None = None


class TrainingImagesRequest(RequestBody):
    keys: list[str] = Field(min_length=1, max_length=teaching.MAX_TRAINING_PART_COUNT)


class RetrainingRequest(RequestBody):
    recipe: int
    source: int | None = None
    threshold: float | None = None
    recalibrate: bool = False


class PromotionRequest(RequestBody):
    version: int
    override: str | None = None
    expected_version: int | None = Field(default=None, alias="live")


class RollbackRequest(RequestBody):
    expected_version: int | None = Field(default=None, alias="live")


class RollbackResult(Struct):
    active_version: int = field(name="live")


@router.get("/recipes")
def list_recipes(user: CurrentUser, archived: bool = False) -> list[RecipeSummary]:
    return recipes.list_recipes(user.data_directory, include_archived=archived)


@router.post("/recipes", status_code=201)
def create_recipe(user: CurrentUser, body: RecipeRequest) -> RecipeDetails:
    return recipes.create_recipe(user, body.number, body.name, body.mm_per_pixel, body.task, body.grades)


@router.get("/recipes/{number}")
def get_recipe(app: CurrentApp, user: CurrentUser, number: RecipeNumber) -> RecipeDetails:
    return recipes.get_recipe(user.data_directory, number, app.monitor.heartbeat)


@router.patch("/recipes/{number}")
def update_recipe(
    app: CurrentApp, user: CurrentUser, number: RecipeNumber, body: RecipeChangeRequest
) -> RecipeDetails:
    recipes.update_recipe(
        user,
        number,
        name=body.name,
        is_archived=body.archived,
        task=body.task,
        grades=body.grades,
        expected_revision=UNSET if body.revision is None else body.revision,
    )
    return get_recipe(app, user, number)


@router.post("/recipes/{number}/cancel")
async def cancel_setup(app: CurrentApp, user: CurrentUser, number: RecipeNumber) -> RecipeDetails:
    if next_number := await run_in_threadpool(teaching.cancel_setup, user, number):
        app.send_message(SelectRecipe(number=next_number, source=None))
    return await run_in_threadpool(get_recipe, app, user, number)


@router.get("/recipes/{number}/queue")
def get_review_queue(
    app: CurrentApp, user: CurrentUser, token: BearerToken, number: RecipeNumber, limit: ResultLimit = 30
) -> list[CaptureDetails]:
    """The returned parts are reserved for this session, unless it is a viewer's."""
    reviewer_id = None if user.role == "viewer" else token
    return app.review_leases.lease_queue(user.data_directory, number, limit, reviewer_id)


@router.delete("/recipes/{number}/queue", status_code=204)
def release_review_queue(app: CurrentApp, _: CurrentUser, token: BearerToken, number: RecipeNumber) -> None:
    app.review_leases.release_leases(token)


@router.get("/recipes/{number}/labels")
def list_labels(
    user: CurrentUser,
    number: RecipeNumber,
    limit: ResultLimit = 50,
    offset: ResultOffset = 0,
    search: SearchText = "",
    excluded: bool = False,
) -> list[CaptureDetails]:
    return labels.list_labels(user.data_directory, number, limit, offset, search, excluded)


@router.get("/recipes/{number}/images")
def list_latest_captures(
    user: CurrentUser, number: RecipeNumber, limit: ResultLimit = 100, offset: ResultOffset = 0
) -> list[CaptureDetails]:
    return captures.list_latest_captures(user.data_directory, number, limit, offset)


@router.get("/recipes/{number}/teaching")
def get_teaching_status(user: CurrentUser, number: RecipeNumber) -> TeachingStatus:
    return teaching.get_teaching_status(user.data_directory, number)


@router.post("/recipes/{number}/teaching", status_code=204)
def add_training_images(user: CurrentUser, number: RecipeNumber, body: TrainingImagesRequest) -> None:
    labels.add_training_images(user, number, body.keys)


@router.get("/recipes/{number}/versions/{version}")
def get_version(user: CurrentUser, number: RecipeNumber, version: int) -> VersionDetails:
    return model_versions.get_version(user.data_directory, number, version)


@router.get("/recipes/{number}/versions/{version}/model")
def get_model_summary(user: CurrentUser, number: RecipeNumber, version: int) -> ModelSummary:
    return model_versions.get_model_summary(user.data_directory, number, version)


@router.post("/recipes/{number}/promote", status_code=204)
def promote_version(user: CurrentUser, number: RecipeNumber, body: PromotionRequest) -> None:
    model_versions.promote_version(
        user, number, body.version, body.override, body.get_if_set("expected_version")
    )


@router.post("/recipes/{number}/rollback")
def roll_back_version(
    user: CurrentUser, number: RecipeNumber, body: RollbackRequest | None = None
) -> RollbackResult:
    expected_version = body.expected_version if body else None
    return RollbackResult(model_versions.roll_back_version(user, number, expected_version))


@router.get("/recipes/{number}/recalibration")
def get_recalibration_offer(user: CurrentUser, number: RecipeNumber) -> RecalibrationOffer:
    return recalibration.get_recalibration_offer(user.data_directory, number)


@router.get("/retraining")
def get_latest_job(user: CurrentUser) -> RetrainingJob | None:
    return RetrainingManager(user.data_directory).get_latest_job()


@router.post("/retraining", status_code=202)
def start_retraining(user: CurrentUser, body: RetrainingRequest) -> RetrainingJob:
    return retraining.start_retraining(
        user, body.recipe, body.source, body.threshold, "recalibration" if body.recalibrate else "training"
    )


@router.delete("/retraining")
def cancel_retraining(user: CurrentUser) -> RetrainingJob:
    return retraining.cancel_retraining(user)
