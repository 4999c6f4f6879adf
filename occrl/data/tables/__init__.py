"""The user's tables: text as spreadsheets save it, and tracks as other tools export them."""

from occrl.data.tables._reading import open_sheet, plain
from occrl.data.tables._tracks import LARGEST_OFFSET, MAX_PROPERTIES, Tracks, read_tracks

__all__ = ["Tracks", "plain", "read_tracks"]
