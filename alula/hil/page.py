"""What the bench's report and a flight's share. Each is one HTML file, with its pictures inside it."""

import base64
import io
from pathlib import Path

import jinja2
from matplotlib.figure import Figure


def embedded(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    return base64.b64encode(picture.getvalue()).decode()


def filled(template: Path, **values: object) -> str:
    """A template may include page.css."""
    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.get_template(template.name).render(**values)
