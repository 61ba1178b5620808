"""The positions that photos carry themselves: in their names, or as GPS in their EXIF."""

import math
import re
from functools import partial
from pathlib import Path

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.data.coordinates import Coordinates
from landmark_retrieval.threads import cores, threaded_map

# @easting@northing@zone number@zone letter@…, as Pitts30k and MSLS are shared. All but the first two may be missing.
_IN_NAME = re.compile(r"@(-?[0-9]+\.?[0-9]*)@(-?[0-9]+\.?[0-9]*)(?:@([0-9]{1,2})@([A-Za-z]?)@|@|\.[^@]*$)")
_NUMBER = re.compile("[0-9]+")
_NOWHERE = math.nan, math.nan


def named_position(name: str) -> re.Match[str] | None:
    """The easting, northing, zone number and zone letter in a photo's name."""
    return _IN_NAME.search(name, name.rfind("/") + 1)


def read_geotags(source: Path, root: Path, names: list[str]) -> Coordinates:
    """From the names, if most have a position, or else from EXIF."""
    matches = list(map(named_position, names))
    if 2 * matches.count(None) <= len(names):
        values = np.array([match.group(1, 2) if match else _NOWHERE for match in matches], float)
        zones = np.array(["".join(match.groups("")[2:]) if match else "" for match in matches])
        return Coordinates(source, root, names, "metres", values, zones)
    fixes = []
    with progress.bar("Reading GPS", len(names)) as advance:
        for fix in threaded_map(partial(_gps, root), names, cores(), ahead=4 * cores()):
            fixes.append(fix)
            advance(1)
    return Coordinates(source, root, names, "degrees", np.array(fixes), np.full(len(names), ""))


def read_frame_numbers(source: Path, root: Path, names: list[str]) -> Coordinates:
    """From the last number in each name."""
    numbers = [_NUMBER.findall(Path(name).stem) for name in names]
    values = np.array([(found[-1], 0) if found else _NOWHERE for found in numbers], float)
    return Coordinates(source, root, names, "frames", values, np.full(len(names), ""))


def _gps(root: Path, name: str) -> tuple[float, float]:
    from PIL.ExifTags import GPS, IFD

    from landmark_retrieval.data.photos.decoding import open_file

    try:
        with (root / name).open("rb") as file:
            tags = open_file(file, name).getexif().get_ifd(IFD.GPSInfo)
        latitude = _degrees(tags[GPS.GPSLatitude], tags[GPS.GPSLatitudeRef], {"N": 1, "S": -1})
        longitude = _degrees(tags[GPS.GPSLongitude], tags[GPS.GPSLongitudeRef], {"E": 1, "W": -1})
    except Exception:  # damaged photos and tags raise almost anything
        return _NOWHERE
    is_void = tags.get(GPS.GPSStatus) == "V"  # the receiver had no fix, so these are stale
    return _NOWHERE if is_void or abs(latitude) > 90 or abs(longitude) > 180 else (latitude, longitude)


def _degrees(parts: tuple[float, ...] | float, side: str, signs: dict[str, int]) -> float:
    """Minutes and seconds that a camera does not use may be 0/0."""
    degrees, *fractions = np.abs(np.array(parts, float, ndmin=1))
    return signs[side[:1].upper()] * float(degrees + np.nansum(fractions / 60.0 ** np.arange(1, len(fractions) + 1)))
