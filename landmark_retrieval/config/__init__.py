"""Settings as frozen dataclasses. Each default is written here once; recipes hold only what differs."""

from landmark_retrieval.config.model_settings import ImageConfig, InitConfig, ModelConfig, ViewConfig, WhiteningConfig
from landmark_retrieval.config.recipes import Config, recipe, recipe_names
from landmark_retrieval.config.runtime import Precision, Runtime
from landmark_retrieval.config.search_settings import BenchmarkConfig, RerankConfig
from landmark_retrieval.config.training_settings import LossConfig, MiningConfig, TrainConfig, ValidationConfig

__all__ = [
    "BenchmarkConfig",
    "Config",
    "ImageConfig",
    "InitConfig",
    "LossConfig",
    "MiningConfig",
    "ModelConfig",
    "Precision",
    "RerankConfig",
    "Runtime",
    "TrainConfig",
    "ValidationConfig",
    "ViewConfig",
    "WhiteningConfig",
    "recipe",
    "recipe_names",
]
