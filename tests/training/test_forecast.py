import pytest

from landmark_retrieval import recipe
from landmark_retrieval.data.labelled import read_labelled
from landmark_retrieval.training.forecast import Forecast, Speeds, announcement, duration
from landmark_retrieval.training.pools import ClassPools

# Every pool is all 6 classes of 4 photos, so a round is 3 steps of 8 photos, and the run has 10 rounds.
CONFIG = recipe("paper", {"loss.name": "contrastive", "train.batch": 2, "train.steps": 30})


@pytest.mark.parametrize(
    ("room", "describing"), [(0, 240 * 4), (24, 24 * 5 + 216 * 1), (12, 120 * 5 + 120 * 1 + 120 * 4)]
)
def test_the_forecast_adds_up_the_work_and_counts_a_cached_photo_once(photo_classes, room, describing):
    speeds = Speeds(uncached=5, cached=1, deployed=7, trained=2, cache_room=room)
    forecast = Forecast(speeds, CONFIG, ClassPools(read_labelled(photo_classes), CONFIG), before=3, after=10)
    assert forecast.expected(0) == pytest.approx(3 * 5 + describing + 240 * 2 + 10 * 7)


def test_the_forecast_is_revised_by_the_pace_so_far(photo_classes):
    speeds = Speeds(uncached=1, cached=1, deployed=None, trained=2, cache_room=0)
    forecast = Forecast(speeds, CONFIG, ClassPools(read_labelled(photo_classes), CONFIG), before=0, after=10)
    assert forecast.revised(first=6, step=12, seconds=1000) == 3000 + 10


def test_durations_are_round_and_a_gpu_is_not_told_to_find_a_gpu():
    assert [*map(duration, (0.2, 100, 4000, 3e6))] == ["1 second", "100 seconds", "67 minutes", "5 weeks"]
    assert "quick" in announcement(1e5, "cpu") and "quick" not in announcement(1e5, "cuda:0")
