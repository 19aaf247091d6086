"""Convolve and pool."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from corelet._types import Array
from corelet.exports.c_code import Code
from corelet.exports.graph import Value
from corelet.model.maps import Patches


@dataclass(frozen=True)
class Convolve:
    """Pictures as their likeness to patches."""

    patches: Patches

    @property
    def width(self) -> int:
        return int(self.patches.axes.shape[1])

    def numpy(self, x: Array) -> Array:
        return self.patches.transform(x).astype(float)

    def c(self, code: Code) -> str:
        raise ValueError("C export cannot hold pictures' patch features. Use ONNX or Python.")

    def onnx(self, x: Value) -> Any:
        mapping = self.patches
        graph, side, region = x.graph, mapping.side, list(map(int, mapping.regions()))
        pictures = x.cast(np.float32).reshape(-1, *mapping.shape)
        filters = mapping.filters.T.reshape(len(mapping.bias), -1, side, side).astype(np.float32)
        responses = graph.apply(
            "Conv",
            graph.apply("Transpose", pictures, perm=[0, 3, 1, 2]),
            filters,
            mapping.bias.astype(np.float32),
        )
        means = graph.apply(
            "AveragePool", graph.apply("Relu", responses), kernel_shape=region, strides=region
        )
        for axis in (2, 3):
            means = graph.apply("Gather", means, np.arange(mapping.grid, dtype=np.int64), axis=axis)
        pooled = (
            graph.apply("Transpose", means, perm=[0, 2, 3, 1]).reshape(0, -1).cast(float).sqrt()
        )
        return (pooled - mapping.mean.astype(float)) @ mapping.axes.astype(float)
