"""The faces of a printed product."""

from fastapi import APIRouter, Response
from pydantic import Field

from linesvc.services import faces
from linesvc.services.face_coverage import FaceCoverage
from linesvc.services.faces import FaceList
from linesvc.services.retraining import RetrainingJob
from linesvc.web.dependencies import CurrentApp, CurrentUser, RecipeNumber, RequestBody
from linesvc.web.openapi import TypedRoute, describe_media_types

router = APIRouter(prefix="/api/recipes/{number}", tags=["faces"], route_class=TypedRoute)


class FacesRequest(RequestBody):
    keys: list[str] = Field(max_length=200)


@router.get("/faces")
def list_faces(user: CurrentUser, number: RecipeNumber) -> FaceList:
    return faces.list_faces(user.data_directory, number)


@router.post("/faces", status_code=202)
def add_faces(user: CurrentUser, number: RecipeNumber, body: FacesRequest) -> RetrainingJob:
    return faces.add_faces(user, number, body.keys)


@router.get("/faces/{face}/image", response_class=Response, responses=describe_media_types("image/jpeg"))
def get_face_image(user: CurrentUser, number: RecipeNumber, face: int) -> Response:
    return Response(faces.render_face(user.data_directory, number, face), media_type="image/jpeg")


@router.get("/teaching/faces")
def get_face_coverage(app: CurrentApp, user: CurrentUser, number: RecipeNumber) -> FaceCoverage:
    user.require_role("operator")
    return app.face_coverage_monitor.get_coverage(number)
