"""Images, files and figures in a result."""

import base64
import dataclasses
import io
import json
import os
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import PIL.Image
import pytest
import seaborn
import seaborn.objects

from cellhost import BaseCell, File, Image
from cellhost.agent import Conversations
from cellhost.cli.media_files import save_media
from cellhost.records.policies import Limits
from cellhost.records.values import result_to_json

POINTS = pd.DataFrame({"x": [1, 2], "y": [3, 4]})


def encoded(kind="PNG"):
    file = io.BytesIO()
    PIL.Image.new("RGB", (3, 2), "red").save(file, kind)
    return file.getvalue()


PNG = encoded()
PNG_BLOCK = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}


def sent(value):
    return json.loads(result_to_json({"result": value}, Limits()))["result"]


def opened(block):
    image = PIL.Image.open(io.BytesIO(base64.b64decode(block["data"], validate=True)))
    assert (block["type"], block["mimeType"]) == ("image", image.get_format_mimetype())
    return image


@pytest.fixture(autouse=True)
def _small_figures():
    with plt.rc_context({"figure.figsize": (1, 1), "backend": "agg"}):
        yield
    plt.close("all")


def test_an_image_is_made_from_bytes_a_path_or_a_file(tmp_path):
    (path := tmp_path / "misnamed.jpg").write_bytes(PNG)
    written = io.BytesIO()
    written.write(PNG)

    with open(path, "rb") as file:
        images = [Image(given) for given in (PNG, bytearray(PNG), path, str(path), written, file)]
    path.unlink()

    assert sent(images) == [PNG_BLOCK] * 6


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"])
def test_an_images_type_comes_from_its_content(kind):
    assert opened(sent(Image(encoded(kind)))).format == kind


def test_an_svg_is_known_as_one():
    file = io.BytesIO()
    plt.figure().savefig(file, format="svg")

    assert Image(file).mime_type == Image(b"<svg/>").mime_type == "image/svg+xml"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (b"", "not an encoded image"),
        (b"<!DOCTYPE html><html><svg></svg></html>", "not an encoded image"),
        (base64.b64encode(PNG), "not an encoded image"),
        (PNG_BLOCK["data"] * 20, "Give content as bytes"),
        ("https://example.com/a.png", "Give content as bytes"),
        (os.devnull, "not a regular file"),
        (POINTS.to_numpy(), "PIL.Image.fromarray"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_image_is_refused_with_the_reason(given, words):
    with pytest.raises((ValueError, TypeError), match=words):
        Image(given)


def test_a_file_keeps_its_name_and_its_bytes_but_not_its_folder(tmp_path):
    (path := tmp_path / "Q1 résumé #2.csv").write_bytes(b"a\r\n")
    resource = {"uri": "file:///Q1%20r%C3%A9sum%C3%A9%20%232.csv", "mimeType": "text/csv", "blob": "YQ0K"}

    assert sent(File(path)) == sent(File(b"a\r\n", name=path.name)) == {"type": "resource", "resource": resource}
    with pytest.raises(ValueError, match="needs a name"):
        File(b"a")


def test_a_unit_test_gets_the_object_itself():
    class Logo(BaseCell):
        def _cmd_draw(self):
            return Image(PNG)

    image = Logo().execute("draw")

    assert (image, image.data, image.mime_type) == (Image(PNG), PNG, "image/png")


def test_media_stands_anywhere():
    @dataclasses.dataclass
    class Page:
        shot: object

    value = {"pages": (Page(Image(PNG)) for _ in range(2)), "cover": [Image(PNG)], "raw": PNG}

    assert sent(value) == {"pages": [{"shot": PNG_BLOCK}] * 2, "cover": [PNG_BLOCK], "raw": PNG_BLOCK["data"]}


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plt.plot([1, 2]) and plt,
        lambda: plt.subplots(),
        lambda: plt.subplots(1, 2)[1],
        lambda: plt.bar(["a", "b"], [1, 2]),
        lambda: plt.figure().subfigures(1, 1).subplots(),
        lambda: Image(POINTS.plot()),
        lambda: seaborn.relplot(POINTS, x="x", y="y", height=1),
        lambda: seaborn.JointGrid(POINTS, x="x", y="y", height=2),
        lambda: seaborn.objects.Plot(POINTS, "x", "y").add(seaborn.objects.Dot()),
    ],
)
def test_a_chart_is_one_picture_and_is_then_closed(draw):
    result = sent(draw())
    [block] = result if isinstance(result, list) else [result]

    assert len(opened(block).getcolors(1 << 24)) > 2
    assert plt.get_fignums() == []


def test_each_chart_of_a_generator_is_drawn_before_the_next():
    def charts():
        for colour in ("red", "blue", "lime"):
            plt.figure().add_axes((0, 0, 1, 1), facecolor=colour)
            yield plt

    middles = [opened(block).getpixel((70, 50))[:3] for block in sent(charts())]

    assert middles == [(255, 0, 0), (0, 0, 255), (0, 255, 0)]


def test_pyplot_without_a_figure_is_an_error_and_not_a_blank():
    with pytest.raises(ValueError, match="no open figure"):
        sent(plt)


@pytest.mark.parametrize("mode", [*PIL.Image.MODES])
def test_a_pil_image_of_any_mode_is_sent(mode):
    assert opened(sent(PIL.Image.new(mode, (3, 2)))).size == (3, 2)


@pytest.mark.parametrize(
    ("mode", "samples", "shades"),
    [
        ("F", [0.0, 0.2, 1.0], [0, 51, 255]),
        ("I;16", [1000, 2000, 6000], [0, 51, 255]),
        ("I", [-10, -8, 0], [0, 51, 255]),
        ("I", [10, 20, 200], [10, 20, 200]),
    ],
)
def test_deep_samples_stay_visible(mode, samples, shades):
    image = PIL.Image.new(mode, (3, 1))
    image.putdata(samples)

    assert list(opened(sent(image)).tobytes()) == shades


def test_a_closed_image_is_refused_with_the_remedy(tmp_path):
    (path := tmp_path / "a.png").write_bytes(PNG)
    with PIL.Image.open(path) as image:
        pass

    with pytest.raises(ValueError, match="closed"):
        sent(image)


def test_a_photo_stays_a_jpeg_and_is_turned_upright():
    exif, file = PIL.Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    PIL.Image.new("RGB", (30, 20)).save(file, "JPEG", exif=exif)

    photo = opened(sent(PIL.Image.open(file)))

    assert (photo.format, photo.size) == ("JPEG", (20, 30))


GIVER = """
def _cmd_image(self, path: str):
    return Image(path)
def _cmd_files(self, paths: list[str]):
    return [File(self.workspace / path) for path in paths]
def _cmd_imported(self):
    result_to_json([Image(b"GIF89a"), iter([Path()])], Limits())
    return sorted({"numpy", "pandas", "polars", "pyarrow", "matplotlib", "PIL"} & sys.modules.keys())
"""
IMPORTS = """
import sys
from pathlib import Path
from cellhost import File, Image
from cellhost.records.policies import Limits
from cellhost.records.values import result_to_json
"""


@pytest.fixture
def giver(home):
    home.cell("giver", GIVER, IMPORTS)
    home.write("workspace/a.png", PNG)
    return home


def test_a_confined_cell_reads_with_its_own_rights_and_imports_no_library(giver, tmp_path):
    (private := tmp_path / "private.png").write_bytes(PNG)
    host = giver.host()

    assert host.call("giver", {"command": "image", "path": "a.png"}) == {"result": PNG_BLOCK}
    assert host.call("giver", {"command": "image", "path": str(private)})["error_type"] == "denied"
    assert host.call("giver", {"command": "imported"}) == {"result": []}


def test_a_cell_in_the_host_is_told_where_relative_paths_start(giver):
    giver.settings("sandbox: {whitelist: [giver]}")

    assert "self.workspace" in giver.host().call("giver", {"command": "image", "path": "a.png"})["error"]


def test_a_file_past_the_limit_is_refused_unread(giver):
    os.truncate(giver.write("workspace/huge.bin", b""), 1 << 40)

    refusal = giver.host().call("giver", {"command": "files", "paths": ["huge.bin"]})

    assert refusal["error_type"] == "too_large"
    assert "huge.bin" in refusal["error"]


def test_a_confined_cell_draws_a_chart(home):
    home.cell("chart", "def _cmd_draw(self):\n    plt.plot([1, 2])\n    return plt", "import matplotlib.pyplot as plt")
    home.settings("sandbox: {load_timeout: 90, timeout: 90}")
    host = home.host()

    first = host.call("chart")

    assert opened(first["result"]).width > 400
    assert host.call("chart") == first


def test_the_command_line_saves_media_and_prints_the_paths(giver):
    giver.write("workspace/old/a.png", b"older")

    done = giver.cli("call", "giver.files", 'paths=["a.png", "old/a.png"]')

    saved = [Path(item["path"]) for item in json.loads(done.stdout)["result"]]
    assert [(path.name, path.read_bytes()) for path in saved] == [("a.png", PNG), ("a-2.png", b"older")]
    assert PNG_BLOCK["data"] not in done.stdout


def test_saved_media_goes_with_its_conversation_or_after_a_day(home):
    host, block = home.host(), {"type": "resource", "resource": {"uri": "file:///a.txt", "blob": "YQ=="}}
    old, fresh, *stored = (save_media(block, host.settings, session)[1][0] for session in (None, None, "s", "s"))
    assert len({old, fresh, *stored}) == 4
    for path in (old, old.parent, *stored, stored[0].parent):
        os.utime(path, (0, 0))

    save_media(block, host.settings)
    assert [path.exists() for path in (old, fresh, *stored)] == [False, True, True, True]
    Conversations(host).delete("s")
    assert not any(path.exists() for path in stored)


def test_a_cell_cannot_choose_where_its_file_is_saved(home, tmp_path):
    def save(uri, blob="YQ=="):
        return save_media({"type": "resource", "resource": {"uri": uri, "blob": blob}}, settings)

    settings = home.host().settings
    for uri, name in {"file:///..%2F..%2F.env": "env", "file:///..": "file-1.bin", "x:/a%1B%00.txt": "a.txt"}.items():
        _, [path] = save(uri)
        assert (path.parents[2], path.name, path.read_bytes()) == (settings.state_dir / "results", name, b"a")
    assert "not_saved" in save("file:///a", "not Base64!")[0]

    (settings.state_dir / "results").rename(outside := tmp_path / "outside")
    (steered := home.write("workspace/a", "").with_name("link")).symlink_to(outside)
    (settings.state_dir / "results").symlink_to(steered)
    before = sorted(outside.rglob("*"))
    assert save("file:///a")[1] == []
    assert sorted(outside.rglob("*")) == before
