from collections.abc import Iterable, Iterator

import pyarrow as pa

ROW_GROUP_BYTES = 32 * 2**20


def row_groups(chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small chunks, gathered to the size that Parquet readers like."""
    gathered, size = [], 0
    for chunk in chunks:
        gathered.append(chunk)
        if (size := size + chunk.nbytes) >= ROW_GROUP_BYTES:
            yield pa.concat_tables(gathered)
            gathered, size = [], 0
    if gathered:
        yield pa.concat_tables(gathered)
