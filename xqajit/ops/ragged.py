"""Ragged batches, in which offsets on the device divide one array's rows among the requests."""

from xqajit.ops.indices import Indices
from xqajit.runtime.params import Block, member
from xqajit.runtime.view import View


class RaggedBatch(Block):
    """The block that templates/batch reads. Without offsets, every request has the same number of rows."""

    offsets: Indices = member(Indices)
    requests: int = member("int")
    total_rows: int = member("int")  # The offsets point into an array of this many rows.

    @classmethod
    def of(cls, offsets: View | None, requests: int, total_rows: int) -> "RaggedBatch":
        return cls(offsets=Indices.of(offsets), requests=requests, total_rows=total_rows)
