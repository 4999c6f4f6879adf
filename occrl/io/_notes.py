"""Notes tell a user what was chosen for them. They go to the logger `occrl`."""

import logging

LOGGER = logging.getLogger("occrl")


def note(*sentences: str) -> None:
    for each in sentences:
        # This is the lowest level that Python shows when logging has not been set up.
        LOGGER.warning("Note: %s", each)
