"""A short hash of what an event says, which tells a retry from another event with the same id."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from hooklake.compactor.rows import with_columns
from hooklake.shared.payload.reader import ContentFilter


def with_content_hash(rows: pa.Table, without_ignored: ContentFilter) -> pa.Table:
    contents = rows["payload"].cast(pa.binary())
    if contents.null_count:
        inline, checksum = (pc.struct_field(rows["body"], name) for name in ("inline", "checksum"))
        contents = pc.coalesce(contents, inline, checksum.cast(pa.binary()), b"")
    hashes = map(xxh3_64_intdigest, map(without_ignored, contents.to_numpy()))
    # The hash is made odd, so that zero can stand for a row that has none.
    short = np.fromiter(hashes, np.uint64, len(rows)).astype(np.int32) | 1
    return with_columns(rows, content_hash=pa.array(short))
