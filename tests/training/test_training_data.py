import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD

from landmark_retrieval import UserError
from landmark_retrieval.config import TrainConfig
from landmark_retrieval.data.labelled import LabelledSet
from landmark_retrieval.data.positions import PositionedSet
from landmark_retrieval.training.training_data import read_training_data


def write_photos(root, folders, seconds_apart=None):
    """Three photos in each folder. A second of latitude is 31 m."""
    for folder in folders:
        (root / folder).mkdir(exist_ok=True)
        for index in range(3):
            exif = Image.Exif()
            if seconds_apart:
                north = {GPS.GPSLatitude: (51, 0, index * seconds_apart), GPS.GPSLatitudeRef: "N"}
                exif[IFD.GPSInfo] = north | {GPS.GPSLongitude: (1, 0, 0), GPS.GPSLongitudeRef: "W"}
            Image.new("RGB", (8, 8)).save(root / folder / f"{index}.jpg", exif=exif)
    return root


def read(data, labels="auto", exclude=None):
    return read_training_data(data, TrainConfig(labels=labels), clean=True, exclude=exclude)


def test_data_with_one_kind_of_label_is_read_as_that(tmp_path, capsys):
    assert isinstance(read(write_photos(tmp_path, ["flat"], 1) / "flat"), PositionedSet)
    (tmp_path / "classes").mkdir()
    assert isinstance(read(write_photos(tmp_path / "classes", "ab")), LabelledSet)
    assert "both" not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["", "both.csv"])
def test_data_with_both_says_which_it_takes_and_can_be_told(tmp_path, name, capsys):
    write_photos(tmp_path, "ab", 1)
    (tmp_path / "both.csv").write_text("path,label,lat,lon\na/0.jpg,a,51,1\nb/0.jpg,b,52,1\n")
    assert isinstance(read(tmp_path / name), LabelledSet)
    assert "both classes and positions" in capsys.readouterr().err
    assert isinstance(read(tmp_path / name, "positions"), PositionedSet)


def test_folders_that_are_trips_do_not_pass_for_classes(tmp_path):
    with pytest.raises(UserError, match="kilometres apart"):
        read(write_photos(tmp_path, ["2023", "2024"], 59))
    assert read(tmp_path, "classes").classes == ("2023", "2024")


def test_the_wrong_kind_is_refused_with_the_remedy(tmp_path):
    write_photos(tmp_path, "ab")
    with pytest.raises(UserError, match=r"--train\.labels classes"):
        read(tmp_path, "positions")
    with pytest.raises(UserError, match="has no classes, so it was read as positions"):
        read(tmp_path / "a")
    with pytest.raises(UserError, match="--exclude lists classes"):
        read(tmp_path / "a", exclude=tmp_path / "list.txt")
    (tmp_path / "train.csv").touch()
    with pytest.raises(UserError, match=r"train\.csv, give that file"):
        read(tmp_path, "positions")
