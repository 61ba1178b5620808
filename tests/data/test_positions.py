import math
import shutil

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from landmark_retrieval.data.coordinates import in_one_frame, require_finer_than
from landmark_retrieval.data.positions import has_positions, read_coordinates, read_positions
from landmark_retrieval.errors import UserError


def table(folder, text, name="positions.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def points(*sources):
    return np.concatenate(in_one_frame([read_coordinates(source).located()[0] for source in sources]))


def geotagged(path, tags):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = dict(tags)
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".heic":
        pillow_heif.from_pillow(Image.new("RGB", (16, 16))).save(path, exif=exif.tobytes())
    else:
        Image.new("RGB", (16, 16)).save(path, exif=exif.tobytes())


@pytest.mark.parametrize(
    "text",
    [
        "path,easting,northing\nday/a.jpg,700576.25,5707154.5\n",
        "\ufeffSurvey\r\n\r\nNorthing (m);Easting (m);File\r\n5707154,5;700576,25;day\\a.jpg\r\n;;\r\n",
        'image,UTM East,UTM North\n./day/a.jpg,"700,576.25","5,707,154.50"\n',
        "path;x;y\nday/a.jpg;700.576,25;5.707.154,5\nday/a.jpg;700.576,25;5.707.154,5\n",
        "path\teasting\tnorthing\tx\ty\nday/a.jpg\t700\xa0576,25\t5 707 154,5\t1\t2\n",
        "path,easting,northing,zone,lat,lon\nday/a.jpg,7.0057625E+05,5707154.5,30U,51.48,-0.11\n",
    ],
)
def test_eastings_and_northings_read_alike_however_they_were_saved(text, tmp_path):
    found = read_coordinates(table(tmp_path, text))
    assert (found.names, found.kind, found.values.tolist()) == (["day/a.jpg"], "metres", [[700576.25, 5707154.5]])


@pytest.mark.parametrize(
    "text",
    [
        "path,latitude,longitude\na.jpg,-33.505,151.25\n",
        "Lng;Lat;Photo\n151,250;−33,505;a.jpg\n",
        "path,lat (°),lon (°)\na.jpg,33.505° S,E 151.25\n",
        'SourceFile,GPSLatitude,GPSLongitude\n./a.jpg,"33 deg 30\' 18.00"" S","151 deg 15\' 0.00"" E"\n',
        "path,lat,lon,easting,northing\na.jpg,33°30.3′S,151 15 0,337000,6290000\n",
    ],
)
def test_degrees_read_alike_however_they_were_saved(text, tmp_path):
    found = read_coordinates(table(tmp_path, text))
    assert (found.kind, found.values.tolist()) == ("degrees", [pytest.approx([-33.505, 151.25], abs=1e-12)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,easting,northing\na.jpg,-0.12,51.5\nb.jpg,-0.13,51.6", "looks like degrees"),
        ("path,x,y\na.jpg,35.68,139.76\nb.jpg,0,0", "looks like degrees"),
        ("path,easting,northing\na.jpg,700576,5707154\nb.jpg,-0.13,51.6", "'b.jpg' at -0.13, 51.6"),
        ("path,x,y\na.jpg,35.68,139.76\nb.jpg,-9999,-9999", "looks like degrees"),
        ("path;frame\na.jpg;15\nb.jpg;1.200", "line 3: the frame '1.200'"),
        ("path,lat,lon\na.jpg,5707154,700576", "no latitude and longitude"),
        ("path,lat,lon\na.jpg,139.76,35.68", "other way round"),
        ("path,lat,lon\na.jpg,51.5 E,0.1 N", "line 2: '51.5 E' is not an angle"),
        ('path,x,y\na.jpg,"1,576","2,154"', "decimals or thousands"),
        ("path,x,y\na.jpg,1000.5,2000\nb.jpg,3000,far", "line 3: 'far' is not a number"),
        ("path,x,y\na.jpg,1000,2000\n./a.jpg,1000,2001", "line 3.*another position"),
        ("path,easting (km),northing (km)\na.jpg,700.5,5707.1", "needs the columns"),
        ("path,x,y,zone\na.jpg,700576,5707154,30\nb.jpg,300576,5707154,31", "without a whole UTM zone"),
        ("path,x,y,zone\na.jpg,700576,5707154,30U\nb.jpg,300576,5707154,61U", "'61U' is not a UTM zone"),
        ("path,x,y,zone\na.jpg,5707154,700576,30U\nb.jpg,5707154,300576,31U", "swapped"),
        ("path,frame,video\na.jpg,1,up\nb.jpg,1,down", "rename the column video to route"),
        ("path,lat,lon\na.jpg,0,0\nb.jpg,,", "No photo"),
        ("path,lat,lon\n", "lists no photos"),
    ],
)
def test_what_would_give_wrong_distances_is_refused(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        points(table(tmp_path, text))


@pytest.mark.parametrize(
    ("columns", "one", "other", "metres"),
    [  # The lengths of the geodesics, from PROJ.
        ("lat,lon", "51.5,-0.0001", "51.5,0.0001", 13.888),
        ("lat,lon", "-16.8,179.9999", "-16.8,-179.9999", 21.320),
        ("lat,lon", "89.9999,0", "89.9999,180", 22.339),
        ("lat,lon", "-0.0001,32.5", "0.0001,32.5", 22.115),
        ("x,y,zone", "708209.93,5709696.70,30U", "291790.07,5709696.70,31U", 13.89),
        ("x,y,zone", "444361.81,9999988.95,36M", "444361.81,11.05,36N", 22.11),
        ("x,y,zone", "777082.06,6233785.55,55S", "222917.94,6233785.55,56 south", 18.48),
        ("x,y,zone", "700000,5317300,30T", "700003,5317304,30U", 5),
    ],
)
def test_distances_hold_across_zones_the_equator_the_antimeridian_and_the_pole(columns, one, other, metres, tmp_path):
    found = points(table(tmp_path, f"path,{columns}\na.jpg,{one}\nb.jpg,{other}\n"))
    assert math.dist(*found) == pytest.approx(metres, abs=0.02)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(-89, 89), st.floats(1, 359), st.floats(-0.01, 0.01), st.floats(-0.01, 0.01))
def test_distances_are_near_the_haversines_anywhere(tmp_path_factory, latitude, longitude, north, east):
    text = f"path,lat,lon\na,{latitude},{longitude}\nb,{latitude + north},{longitude + east}"
    a, b, across = map(math.radians, (latitude, latitude + north, east))
    haversine = math.sin((b - a) / 2) ** 2 + math.cos(a) * math.cos(b) * math.sin(across / 2) ** 2
    expected = 2 * 6_371_000 * math.asin(math.sqrt(haversine))
    assert math.dist(*points(table(tmp_path_factory.getbasetemp(), text))) == pytest.approx(expected, 0.006, 1e-6)


def test_two_files_must_share_one_frame(tmp_path):
    degrees = table(tmp_path, "path,lat,lon\na.jpg,51.5,0.0001", "degrees.csv")
    zoned = table(tmp_path, "path,x,y,zone,hemisphere\na.jpg,708209.93,5709696.70,30,north", "zoned.csv")
    assert math.dist(*points(degrees, zoned)) == pytest.approx(13.89, abs=0.02)
    with pytest.raises(UserError, match=r"positions\.csv gives easting and northing without"):
        points(degrees, table(tmp_path, "path,x,y\na.jpg,708209.93,5709696.70"))
    with pytest.raises(UserError, match="Frames cannot be compared"):
        points(degrees, table(tmp_path, "path,frame\na.jpg,7"))


def test_frames_start_at_0_and_routes_are_far_apart(tmp_path):
    first, third, other = points(table(tmp_path, "path,frame,route\na,0,up\nb,2,up\nc,0,down"))
    assert math.dist(first, third) == 2
    assert math.dist(first, other) > 1e9


def test_names_give_positions_and_zones(tmp_path):
    names = ["@0700000.00@5700000.00@30@U@051.41@-00.12@pano@@.jpg", "@0700000.00@5700000.00@31@U@@@.jpg", "x.jpg"]
    for name in names:
        (tmp_path / name).touch()
    assert 400_000 < math.dist(*points(tmp_path)) < 430_000  # the same numbers, one zone apart
    (tmp_path / names[1]).rename(tmp_path / "@700003@5700004.jpg")
    assert points(tmp_path).tolist() == [[700000, 5700000], [700003, 5700004]]


def test_a_number_after_the_northing_is_no_zone(tmp_path):
    for number in 1, 2:
        (tmp_path / f"@70000{number}@5700000@{number}@.jpg").touch()
    assert math.dist(*points(tmp_path)) == 1


def test_a_sites_own_grid_is_in_metres(tmp_path):
    assert math.dist(*points(table(tmp_path, "path,x,y\na,0.5,1.5\nb,300.5,401.5"))) == 500


def test_a_sequence_shared_as_points_on_a_line_keeps_its_first_photo(tmp_path):
    for northing in 0, 1000:
        (tmp_path / f"@0@{northing}@@@@@pair@@.jpg").touch()
    assert points(tmp_path).tolist() == [[0, 0], [0, 1000]]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".heic", ".tif"])
def test_gps_is_read_from_exif(suffix, tmp_path):
    geotagged(tmp_path / f"a{suffix}", {1: "S", 2: (33, 30, 18), 3: "W", 4: (70, 37.5, IFDRational(0, 0))})
    assert read_coordinates(tmp_path).values.tolist() == [pytest.approx([-33.505, -70.625])]


def test_photos_without_a_fix_are_counted_and_left_out(tmp_path, capsys):
    fix = {1: "N", 2: (51, 30, 0), 3: "W", 4: (0, 6, 0)}
    cases = {"good": fix, "void": fix | {9: "V"}, "zero": fix | {2: (0, 0, 0), 4: (0, 0, 0)}, "none": {}}
    for name, tags in (cases | {"no_side": {2: fix[2], 4: fix[4]}}).items():
        geotagged(tmp_path / f"{name}.jpg", tags)
    (tmp_path / "empty.jpg").touch()
    found = read_positions(tmp_path)
    assert (len(found), found.path(0), found.unit) == (1, tmp_path / "good.jpg", "m")
    assert "Leaving out 5 photos without a position" in capsys.readouterr().err


def test_training_data_is_sorted_lacks_absent_photos_and_can_be_moved(tmp_path, capsys):
    (root := tmp_path / "here").mkdir()
    for name in "abd":
        (root / f"{name}.jpg").touch()
    text = "path,x,y\nb.jpg,1000,2\nc.jpg,1000,3\nd.jpg,NA,NA\na.jpg,1000,1\n"
    found = read_positions(table(root, text))
    assert [(found.path(row).name, found.points[row, 1]) for row in range(len(found))] == [("a.jpg", 1), ("b.jpg", 2)]
    assert "1 listed photos that are not on disk: 'c.jpg'" in capsys.readouterr().err
    moved = shutil.move(root, tmp_path / "there")
    assert read_positions(moved / "positions.csv").fingerprint == found.fingerprint
    assert read_positions(table(moved, text.replace(",1\n", ",5\n"))).fingerprint != found.fingerprint


def test_classes_go_before_positions(photo_classes, tmp_path):
    assert not has_positions(photo_classes)
    assert not has_positions(table(tmp_path, "path,label,lat,lon\n"))
    assert has_positions(table(tmp_path, "path,lat,lon\n"))
    for part in "database", "queries":
        (tmp_path / part).mkdir()
        (tmp_path / part / "@700000@5700000@.jpg").touch()
    assert has_positions(tmp_path)


def test_degrees_that_a_spreadsheet_rounded_are_refused_unless_the_radius_is_larger(tmp_path):
    def street(decimals):
        rows = (f"{n}.jpg,{51.5 + n / 9000:.{decimals}f},{-0.1 - n / 7000:.{decimals}f}" for n in range(60))
        return read_coordinates(table(tmp_path, "\n".join(["path,lat,lon", *rows])))

    for decimals, step in (2, "1,110 m"), (3, "111 m"):
        with pytest.raises(UserError, match=step):
            require_finer_than(street(decimals), 25)
    require_finer_than(street(2), 1000)
    require_finer_than(street(4), 25)
