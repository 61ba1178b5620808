"""One HTML file with its pictures inside, so that it opens anywhere without a network."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
from PIL import Image

from landmark_retrieval.config import ImageConfig
from landmark_retrieval.data.photos.reading import BadPhoto, PhotoLike, read_views
from landmark_retrieval.files import written_aside
from landmark_retrieval.outputs import require_our_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LOOK = Path(__file__).parent / "templates" / "look.css"
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def check_page_path(path: Path, template: str) -> None:
    """Refuse to replace anything but an earlier page from the same template. Call it before long work."""
    require_our_file(path, f'content="landmark-retrieval {template}"', "report", "--report")


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render one of `templates/`, which extend `base.html` and fill its blocks `title`, `style` and `body`."""
    check_page_path(path, template)
    with written_aside(path) as aside:
        aside.write_bytes(
            _templates.get_template(template).render(values, template=template).encode(errors="backslashreplace")
        )


class Picture(NamedTuple):
    """A reduced copy of a photo, and the photo's own width and height as it is shown: the frame of its boxes."""

    jpeg: bytes
    width: int
    height: int

    @property
    def url(self) -> str:
        return _data_url("image/jpeg", self.jpeg)


def picture(photo: PhotoLike, size: int) -> Picture:
    """The photo with at most `size` as its longer side."""
    (pixels,), stored_size = read_views(photo, ImageConfig((size,), "shrink"))
    Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG", quality=80)
    return Picture(content.getvalue(), *sorted(stored_size, reverse=pixels.shape[1] > pixels.shape[0]))


def thumbnail(photo: PhotoLike, size: int = 200) -> str:
    """A data URL of the photo's `picture`; a grey square if it cannot be read."""
    try:
        return picture(photo, size).url
    except BadPhoto:
        return picture(Image.new("RGB", (size, size), "lightgrey"), size).url


def chart(figure: "Figure") -> str:
    """A data URL of a matplotlib figure. Make it with `Figure()`, not pyplot, which wants a display."""
    figure.savefig(content := io.BytesIO(), format="svg", bbox_inches="tight", metadata={"Date": None})
    return _data_url("image/svg+xml", content.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
