"""Figures, and the self-contained HTML report that holds them."""

from occrl.report._figures import BLUE
from occrl.report._figures import GREY
from occrl.report._figures import curves
from occrl.report._figures import image_rows
from occrl.report._figures import panels
from occrl.report._figures import plain
from occrl.report._figures import to_png
from occrl.report._page import Headline
from occrl.report._page import Report
from occrl.report._page import Section
__all__: list[str] = []
