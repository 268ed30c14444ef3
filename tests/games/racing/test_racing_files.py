"""Maps and lines as people save them."""

import re

import numpy as np
import pytest
from PIL import Image

import marlcore
from marlcore.games.racing.lines import load_line
from marlcore.games.racing.maps import read_map_file
from tests.support.racing_reference import outside_map, room, save_map

GREY = np.array([[0, 128, 129], [205, 254, 255]], np.uint8)  # bottom row first
WALLS = [[True, True, False], [False, False, False]]
POINTS = [[0, 0], [4.5, -0.25], [4, 3], [-1.5, 3]]
YAML = "image: map.png\nresolution: 0.1\norigin: [-10, -6, 0]\n"


def walls_of(path):
    return read_map_file(path).load().walls.tolist()


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("map.png", GREY),
        ("map.pgm", GREY),
        ("map.png", GREY.astype(np.uint16) * 257),
        ("map.pgm", GREY.astype(np.uint16) * 257),
        ("map.png", np.dstack([GREY] * 3)),
        ("map.png", np.dstack([GREY] * 3 + [np.full_like(GREY, 255)])),
        ("map.png", np.uint8([[[0, 0, 255], [255, 99, 0], [255, 255, 0]], [[255] * 3] * 3])),
        ("map.png", np.dstack([0 * GREY, np.uint8(WALLS) * 255])),
        ("map.png", ~np.array(WALLS)),
    ],
    ids=["png", "pgm", "png16", "pgm16", "rgb", "rgba", "colours", "transparent", "one-bit"],
)
def test_image_formats(tmp_path, name, pixels):
    extra = "occupied_thresh: 0.1\nfree_thresh: 0.05\n"
    assert walls_of(save_map(tmp_path, pixels, name=name, extra=extra)) == WALLS


def test_a_raw_map_holds_percentages_and_other_modes_hold_greys(tmp_path):
    percent = np.uint8([[100, 50, 49], [255, 1, 0]])
    assert walls_of(save_map(tmp_path, percent, extra="mode: Raw")) == WALLS
    with pytest.raises(ValueError, match="remove `mode`"):
        walls_of(save_map(tmp_path, room(), extra="mode: raw"))
    for mode in ("trinary", "scale", ""):
        assert walls_of(save_map(tmp_path, GREY, extra=f"mode: {mode}")) == WALLS


def test_palettes_text_pgm_and_negate(tmp_path):
    path = save_map(tmp_path, GREY)
    Image.fromarray(GREY[::-1]).quantize(6).save(tmp_path / "map.png")
    assert walls_of(path) == WALLS
    (tmp_path / "map.png").unlink()
    (tmp_path / "map.pgm").write_text("P2\n# CREATOR: map_saver\n3 2\n15\n12 15 15\n0 7 8\n")
    assert walls_of(path) == WALLS
    assert walls_of(save_map(tmp_path, 255 - GREY, extra="negate: 1")) == WALLS


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + YAML.replace("\n", "\r\n"),
        "Image: map.png\nRESOLUTION: 1e-1\norigin:\n- '-10'\n- -6.\n- 0\nnegate: 'false'\n",
        YAML.replace("map.png", "renamed.pgm"),
        YAML.replace("image: map.png\n", ""),
    ],
)
def test_yaml_forms(tmp_path, text):
    path = save_map(tmp_path, GREY)
    path.write_bytes(text.encode())
    track = read_map_file(path).load()
    assert (track.walls.tolist(), track.resolution, track.origin) == (WALLS, 0.1, (-10, -6, 0))


@pytest.mark.parametrize("folder", ["", "/home/racer/maps/", "C:\\maps\\"])
def test_the_named_image_is_found_beside_the_yaml(tmp_path, folder):
    save_map(tmp_path, GREY)
    (tmp_path / "other.yaml").write_text(YAML.replace("map.png", folder + "map.png"))
    assert walls_of(tmp_path / "other") == WALLS
    Image.fromarray(room()).save(tmp_path / "other.png")
    with pytest.warns(UserWarning, match=r"f1tenth_gym would read other\.png"):
        assert walls_of(tmp_path / "other") == WALLS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "key: value"),
        ("origin: [", "not valid YAML"),
        ("- " * 5000, "nested too deeply"),
        ("#" * 70_000, "too large"),
        (YAML.replace("resolution", "size"), "`resolution` is missing"),
        (YAML.replace("0.1", "0,1"), "`resolution` must be numeric, with a decimal point"),
        (YAML.replace("0.1", "0"), "resolution must be 0.001 to 100"),
        (YAML.replace("-6, ", ""), "`origin` must be [x, y, yaw]"),
        (YAML.replace("-6", ".nan"), "origin must be within"),
        (YAML + "mode: row", "Did you mean 'raw'"),
        (YAML + "mode: raw", "if this is a picture with black walls, remove `mode`"),
        (YAML + "mode: raw\nnegate: 1", "has no agreed meaning"),
        (YAML + "negate: 2", "`negate` must be 0 or 1"),
        (YAML.replace("image: map.png", "image: map.yaml"), "cannot use"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_yaml(tmp_path, text, message):
    path = save_map(tmp_path, GREY)
    path.write_text(text)
    with pytest.raises(ValueError, match=re.escape(message)) as caught:
        marlcore.make("racing", map=path)
    assert "map.yaml" in str(caught.value)


def test_bad_images(tmp_path):
    path = save_map(tmp_path, 0 * GREY, name="map.pgm")
    image = tmp_path / "map.pgm"
    with pytest.raises(ValueError, match="no free cell"):
        walls_of(path)
    with pytest.raises(ValueError, match="not the image itself"):
        walls_of(image)
    for size, message in ((90, "cannot use"), (9000, "too large"), (90_000, "too large")):
        image.write_text(f"P5 {size} {size} 255\n")
        with pytest.raises(ValueError, match=message):
            walls_of(path)
    image.unlink()
    with pytest.raises(FileNotFoundError, match=r"image of .* is missing; tried .*map\.pgm"):
        walls_of(path)
    with pytest.raises(FileNotFoundError, match="no map file"):
        walls_of(tmp_path / "nowhere")


@pytest.mark.parametrize(
    "name", ["TenByTen", "berlin", "mtl", "porto", "stata_basement", "testmap", "testmap2"]
)
@pytest.mark.public_maps
def test_awkward_public_maps_run(name):
    env = marlcore.make("racing", map=outside_map(name), render_mode="rgb_array")
    env.reset(seed=0)
    obs = env.step(env.scripted_actions())[0]
    assert 0 < obs["scan"].mean() < 30
    assert env.render()[0].std() > 0


def table(header, row, end="\n"):
    return header + "".join(row.format(x=x, y=y, i=i) + end for i, (x, y) in enumerate(POINTS))


@pytest.mark.parametrize(
    "text",
    [
        table("# x_m, y_m, w_tr_right_m, w_tr_left_m\n", "{x}, {y}, 1.1, 1.1"),
        table("\ufeff# x_m,y_m\r\n", "{x},{y}", "\r\n"),
        table("", "{x},{y}", "\r"),
        table("", "{x}   {y}"),
        table("# x y\n", " {x} {y}  # a note, with a comma"),
        table("X (m)\tY (m)\n", "{x}\t{y}", "\n\n"),
        table('Track 7, 2024\n\n"y","x"\nm,m\n', '"{y}","{x}",'),
        table(",x,y\n", "{i},{x},{y}") + ",,\n",
        table("x;y\n", "{x};{y}").replace(".", ","),
        table("# 7d\n# 60\n# s_m; x_m; y_m; psi_rad\n", "{i}; {x}; {y}; 0") + "4; 0; 0; 0",
        table("", "{i};{x};{y};0;0;3;0"),
        table("", "{x},{y}\n{x},{y}"),
        table("# x [m] y [m] z [m]\n", "{x} {y} 0"),
        table("t (s)  y (m)  x (m)\n", "{i} {y} {x}"),
        table("% x y z\n", "{x} {y} 0"),
        table("// y x\n", "{y} {x}"),
        table("# columns: x y z\n", "{x} {y} 0"),
        table("# columns: y, x\n", "{y}, {x}"),
        table("# the x and y of each point\n# x z y\n", "{x} 0 {y}"),
        table("# x y in metres\n", "{x} {y}"),
        table("x,y,note\n", "{x},{y}"),
        table("s,x,y,note\n", "{i},{x},{y},"),
        table("px,py,vx,vy\n", "{x},{y},{i},0"),
        table("east,north,width\n", "{x},{y},1"),
        table("", "x,y\n{x},{y}"),
    ],
)
def test_line_forms(tmp_path, text):
    (tmp_path / "line.csv").write_bytes(text.encode())
    assert load_line("line", tmp_path / "line.csv").points.tolist() == [*POINTS, POINTS[0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# x_m, y_m\n", "no rows of numbers"),
        (b"0,0\n1,oops\n2,2\n", "line 2: y must be a number, not 'oops'"),
        (b"x,y\n#REF!,0\n1,1\n2,2\n", "line 2: x must be a number, not '#REF!'"),
        (b"0,0\nnan,1\n2,2\n", "line 2: x must be a number"),
        (b"x,y\n0,5,1,5\n", "decimal commas"),
        (table("", "{i},{x},{y}").encode(), "add a header"),
        (b"0,0\n-,-\n2,2\n", "line 2: x must be a number, not '-'. It reads '-,-'"),
        (table("lap,px,py\n", "1,{x},{y}").encode(), "first two columns; name them x_m and y_m"),
        (table("py,px\n", "{y},{x}").encode(), "It reads 'py,px'"),
        (table("", "1,{x},{y}").encode(), "the first column never falls"),
        (table("", "{x},0,{y}").encode(), "the second column never changes"),
        (table("0,1\n", "{y}.0,{x}").encode(), "a point or the columns' numbers"),
        (table("3,2\n# x, y\n", "{x},{y}").encode(), "line 1: it may be a point or a title"),
        (table("x,y\n3,2\ny,x\n", "{y},{x}").encode(), "line 3: it puts x and y in other columns"),
        (table("# columns x y z\n", "{x} {y} 0").encode(), "4 names, and the rows have 3 values"),
        (table("# x and y\n", "{x} {y} 0").encode(), "the words between x and y"),
        (table("x,y,x,y\n", "0,0,{x},{y}").encode(), "names a column twice"),
        (table("s x y z\n2 3 0\n", "{i} {x} {y} 0").encode(), "line 2: it has 3 of 4 values"),
        (b"1,1\n1,1\n", "must not all be the same"),
        ("0,0\n1,1\n".encode("utf-16"), "not UTF-8"),
        (b"\n" * 400_000, "the limit is 100,000 points"),
    ],
    ids=lambda value: repr(value[:16]),
)
def test_bad_lines(tmp_path, content, message):
    (tmp_path / "line.csv").write_bytes(content)
    with pytest.raises(ValueError, match=rf"line\.csv: .*{re.escape(message)}"):
        marlcore.make("racing", centerline=tmp_path / "line.csv")
