"""A recipe's sorting rules."""

from fastapi import APIRouter

from linesvc.config.sorting import SortingRules
from linesvc.services import rules, rules_preview
from linesvc.services.rules import RulesDetails
from linesvc.services.rules_preview import RulesPreview
from linesvc.web.dependencies import CurrentUser, RecipeNumber, RequestBody
from linesvc.web.openapi import TypedRoute

router = APIRouter(prefix="/api/recipes/{number}/rules", tags=["rules"], route_class=TypedRoute)


class PreviewRequest(RequestBody):
    rules: SortingRules


class RulesRequest(PreviewRequest):
    version: int  # the active one that the user saw
    note: str = ""


class RulesRollbackRequest(RequestBody):
    version: int


@router.get("")
def get_rules(user: CurrentUser, number: RecipeNumber, version: int | None = None) -> RulesDetails:
    return rules.get_rules(user.data_directory, number, version)


@router.put("")
def set_rules(user: CurrentUser, number: RecipeNumber, body: RulesRequest) -> RulesDetails:
    rules.set_rules(user, number, body.rules, body.version, body.note)
    return rules.get_rules(user.data_directory, number)


@router.post("/preview")
def preview_rules(user: CurrentUser, number: RecipeNumber, body: PreviewRequest) -> RulesPreview:
    return rules_preview.preview_rules(user, number, body.rules)


@router.post("/rollback")
def roll_back_rules(user: CurrentUser, number: RecipeNumber, body: RulesRollbackRequest) -> RulesDetails:
    rules.roll_back_rules(user, number, body.version)
    return rules.get_rules(user.data_directory, number)
