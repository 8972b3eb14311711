"""Write the top of a report to docs/images: `python -m scripts.report_picture FILE [NAME]`."""

import argparse
import io
from pathlib import Path

from PIL import Image

from scripts.browser import chromium

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
_WIDTH = 1060


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("name", nargs="?", default="report")
    report = (given := parser.parse_args()).report.resolve()
    with chromium() as browser:
        page = browser.new_page(viewport={"width": _WIDTH, "height": 800}, device_scale_factor=1.5)
        page.goto(report.as_uri())
        charts = page.locator(".pair").first.bounding_box()
        area = {"x": 0, "y": 0, "width": _WIDTH, "height": charts["y"] + charts["height"] + 12}
        shot = Image.open(io.BytesIO(page.screenshot(full_page=True, clip=area)))
    shot.convert("RGB").quantize(256).save(IMAGES / f"{given.name}.png", optimize=True)


if __name__ == "__main__":
    main()
