"""Images, videos, arrays and atomic writes. It is internal, and knows no method."""

from occrl.io._arrays import MOST_BYTES, read_npz, write_npz
from occrl.io._atomic import replacing, write_atomically
from occrl.io._decoding import decode_texture
from occrl.io._extras import MissingExtraError, require
from occrl.io._images import (
    Images,
    Picture,
    as_array,
    check_batch,
    open_image,
    read_each,
    read_images,
    read_in_batches,
    resized,
    shared_shape,
)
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
from occrl.io._store import Pixels, Store, StoredImages, stored
from occrl.io._video import frames_at, in_frame_order, is_video

__all__: list[str] = []
