"""Images, arrays and atomic writes. It is internal, and knows no method."""

from occrl.io._arrays import MOST_BYTES, read_npz, write_npz
from occrl.io._atomic import replacing, write_atomically
from occrl.io._decoding import decode_texture
from occrl.io._extras import MissingExtraError, require
from occrl.io._images import Images, as_array, check_batch, read_images, resized
from occrl.io._reading import (
    ImageReader,
    InMemory,
    Signature,
    counted,
    equally_long,
    existing,
    items_of,
)
from occrl.io._sources import Folders, images_at
from occrl.io._store import Pixels, Store, StoredImages

__all__: list[str] = []
