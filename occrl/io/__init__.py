"""Images, recordings, arrays and atomic writes. It is internal, and knows no method."""

from occrl.io._arrays import read_npz, require_room, write_npz
from occrl.io._atomic import remove_partial_files, replacing, write_atomically
from occrl.io._decoding import decode_texture
from occrl.io._extras import MissingExtraError, require
from occrl.io._folders import Folders
from occrl.io._images import (
    Images,
    Picture,
    Resizer,
    as_array,
    check_batch,
    open_picture,
    resized,
    shared_shape,
)
from occrl.io._levels import FULL_RANGE, parse_levels
from occrl.io._notes import LOGGER, note
from occrl.io._reading import (
    ImageReader,
    InMemory,
    Signature,
    counted,
    equally_long,
    existing,
    items_of,
)
from occrl.io._recording import Recording, read_images
from occrl.io._store import Pixels, Store, StoredImages, stored

__all__: list[str] = []
