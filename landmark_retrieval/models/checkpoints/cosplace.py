"""Checkpoints of gmberton/CosPlace and gmberton/EigenPlaces, which share one network."""

from landmark_retrieval.models.checkpoints.assembly import OWN_SIZE, Weights, assemble, fill, require_all_taken, take
from landmark_retrieval.models.model import Model


def from_cosplace(weights: Weights) -> Model:
    head = {f"projection.{name}": each for name, each in take(weights, "aggregation.3.").items()}
    head["exponent"] = weights.pop("aggregation.1.p").squeeze()
    options = {"normalise": "local", "projection": len(head["projection.weight"])}
    model = assemble(take(weights, "backbone."), OWN_SIZE, head="gem", head_options=options)
    fill(model.head, head, "aggregation")
    require_all_taken(weights)
    return model
