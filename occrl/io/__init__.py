"""Images, arrays and atomic writes. It is internal, and knows no method."""

from occrl.io._arrays import MOST_BYTES
from occrl.io._arrays import read_npz
from occrl.io._arrays import write_npz
from occrl.io._atomic import replacing
from occrl.io._atomic import write_atomically
from occrl.io._extras import MissingExtraError
from occrl.io._extras import require
from occrl.io._images import Images
from occrl.io._images import as_array
from occrl.io._images import check_batch
from occrl.io._images import read_images
from occrl.io._images import resized
from occrl.io._reading import ImageReader
from occrl.io._reading import InMemory
from occrl.io._reading import Signature
from occrl.io._reading import counted
from occrl.io._reading import equally_long
from occrl.io._reading import existing
from occrl.io._reading import items_of
from occrl.io._sources import Folders
from occrl.io._sources import images_at
from occrl.io._store import Pixels
from occrl.io._store import Store
from occrl.io._store import StoredImages
__all__: list[str] = []
