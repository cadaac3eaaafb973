"""The hashes that stand for a row's id and for its content when copies are compared."""

from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest, xxh64_intdigest

from hooklake.compactor.rows import with_columns
from hooklake.shared.payload.reader import ContentFilter


def with_hashes(rows: pa.Table, without_ignored: ContentFilter) -> pa.Table:
    return _with_content_hash(with_id_hashes(rows), without_ignored)


def with_id_hashes(rows: pa.Table) -> pa.Table:
    """Trino has these two functions as well, so the view can hash a raw row's id alike."""
    ids = rows["event_id"].cast(pa.binary()).to_numpy()
    hashes = np.fromiter(map(xxh64_intdigest, ids), np.uint64, len(ids)).view(np.int64)
    checks = np.fromiter(map(crc32, ids), np.uint32, len(ids)) >> 1
    return with_columns(rows, id_hash=pa.array(hashes), id_check=pa.array(checks.view(np.int32)))


def _with_content_hash(rows: pa.Table, without_ignored: ContentFilter) -> pa.Table:
    """This tells a retry from another event with the same id."""
    contents = rows["payload"].cast(pa.binary())
    if contents.null_count:
        inline, checksum = (pc.struct_field(rows["body"], name) for name in ("inline", "checksum"))
        contents = pc.coalesce(contents, inline, checksum.cast(pa.binary()), b"")
    hashes = map(xxh3_64_intdigest, map(without_ignored, contents.to_numpy()))
    # The hash is made odd, so that zero can stand for a row that has none.
    short = np.fromiter(hashes, np.uint64, len(rows)).astype(np.int32) | 1
    return with_columns(rows, content_hash=pa.array(short))
