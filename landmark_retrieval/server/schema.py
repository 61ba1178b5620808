"""The API's parameters and answers. /openapi.json is made from them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from landmark_retrieval.data.photos.reading import Box
from landmark_retrieval.ranking.rerank_methods import METHODS

RERANKERS = "none", *METHODS  # never an import path, which would run code that the caller chooses
_NUMBER = r"-?[0-9]{1,9}(\.[0-9]+)?"
_FRAME = "in pixels of the photo as /thumbnail shows it, at full size"
Name = Annotated[str, Field(description="A photo's name in the store.", examples=["tower/012.jpg"])]
Points = list[tuple[float, float]]


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt option would otherwise be passed over


class Listing(Parameters):
    prefix: str = Field("", description="Only the names that begin with this, such as a folder's.")
    offset: int = Field(0, ge=0)
    limit: int = Field(100, ge=1, le=1000)


class Sized(Parameters):
    size: int = Field(384, ge=16, le=2048, description="The most pixels on the longer side.")


class Boxed(Parameters):
    box: str | None = Field(
        None,
        pattern=f"^{_NUMBER}([, ] *{_NUMBER}){{3}}$",
        description=f"Look only at this part of the query: x1,y1,x2,y2, {_FRAME}.",
        examples=["120,40,560,400"],
    )

    @property
    def corners(self) -> Box | None:
        if self.box is None:
            return None
        x1, y1, x2, y2 = map(float, self.box.replace(",", " ").split())
        return x1, y1, x2, y2


class Search(Boxed):
    top: int = Field(10, ge=1, le=1000, description="The most results.")
    min_confidence: float = Field(0, ge=0, le=1, description="Leave out results with less confidence.")
    rerank: Literal[RERANKERS] = "none"  # type: ignore[valid-type]
    exact: bool = Field(False, description="Compare with every descriptor, even if the store has an index.")


class Comparison(Boxed):
    other: Name


class StoredSized(Sized):
    name: Name


class StoredSearch(Search):
    name: Name


class StoredComparison(Comparison):
    name: Name


class Health(BaseModel):
    status: Literal["ok"]
    photos: int
    model: str = Field(description="The fingerprint of the store's model.")
    rerank: list[str] = Field(description="The re-rankers that work with that model.")
    likely: float = Field(description="The confidence from which a result is more likely right than wrong.")
    max_upload_bytes: int


class Photos(BaseModel):
    total: int = Field(description="How many names begin with the prefix.")
    names: list[str]


class Result(BaseModel):
    name: Name
    score: float = Field(description="The cosine of the two descriptors, or the re-ranker's score.")
    confidence: float = Field(description="From 0 to 1: the chance that it shows the same place or object.")
    cosine: float | None = Field(None, description="With re-ranking, the cosine of the two descriptors.")
    matches: int | None = Field(None, description="Where local features were matched, how many were verified.")
    box: Box | None = Field(None, description=f"Where the query lies, if those matches tell, {_FRAME}.")


class Results(BaseModel):
    results: list[Result] = Field(description="Best first.")


class Matches(BaseModel):
    query_points: Points = Field(description=f"x, y of each verified match, {_FRAME}. Empty if none was verified.")
    points: Points = Field(description="The same points in the other photo.")
    box: Box | None = Field(description="Where the query lies in the other photo, if the matches tell.")


class Problem(BaseModel):
    detail: str = Field(description="What is wrong, and what to do about it.")


_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"photo": _FILE}, "required": ["photo"]}
UPLOAD = {
    "requestBody": {
        "required": True,
        "description": "A photo's file in any format that extract reads: as it is, or as the one field of a form.",
        "content": {"application/octet-stream": {"schema": _FILE}, "multipart/form-data": {"schema": _FORM}},
    }
}
JPEG: dict[int | str, Any] = {
    200: {
        "content": {"image/jpeg": {"schema": _FILE}},
        "headers": {
            f"Photo-{side}": {"description": "That of the whole photo, upright.", "schema": {"type": "integer"}}
            for side in ("Width", "Height")
        },
    }
}
PROBLEMS: dict[int | str, Any] = {
    status: {"model": Problem, "description": description}
    for status, description in {
        400: "The upload is not a well-formed form.",
        403: "The request names a foreign Host, or comes from another site's page.",
        404: "The store has no photo of that name, or its file is gone.",
        413: "The upload is over the limit.",
        422: "A parameter or the photo cannot be used.",
        503: "The store cannot be read.",
    }.items()
}
