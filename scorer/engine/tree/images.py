"""Tells a pass which of a query's rows are an image's embeddings, and their rotary positions."""

import numpy as np

from scorer.engine.interface import Query
from scorer.engine.tree.messages import ImageRows, Pass, RowAxes


class ImagePlaces:
    def __init__(self, query: Query) -> None:
        self._images = query.images
        # Qwen's rotary positions have three axes, which part only within an image. It takes up as
        # many positions as its longer side has tokens, so the text after it moves forward.
        axes = np.tile(np.arange(len(query.context) + max(query.trie.depths)), (3, 1))
        for at, image in query.images:
            if grid := image.shape.grid:
                end, first = at + len(image.shape.tokens), axes[0, at]
                axes[:, at:end] = first + np.indices((1, *grid)).reshape(3, -1)
                axes[:, end:] -= end - at - max(grid)
        self._axes = axes if query.images[0][1].shape.grid else None

    def mark(self, batch: Pass, first_row: int, chunk: range) -> None:
        """The query's rows run from `first_row` on, and begin with the context's `chunk`."""
        shift = first_row - chunk.start
        for at, image in self._images:
            start, stop = max(at, chunk.start), min(at + len(image.shape.tokens), chunk.stop)
            if start < stop:
                if start == at:
                    batch.tokens[at + shift] = image.shape.tokens[0]
                before = image.shape.tokens[: start - at].count(image.shape.placeholder)
                batch.images.append(ImageRows(image.serial, start + shift, stop + shift, before))
        if self._axes is not None:
            own = self._axes[:, batch.positions[first_row:]]
            batch.axes.append(RowAxes(first_row, own.tolist()))
