"""Kernel blocks through PyTorch. The values stay on the device; only thin products come back."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from corelet._types import Array, Matrix
from corelet.kernels.basis import Basis
from corelet.model.kernel import Kernel, profile
from corelet.rows import dense


def find_device(name: str) -> Any:
    """The PyTorch device for "cuda", "cuda:N" or "torch:cpu", or an error if it is absent."""
    kind, _, number = name.partition(":")
    if name != "torch:cpu" and not (kind == "cuda" and (name == kind or number.isdecimal())):
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'torch:cpu', not {name!r}.")
    try:
        import torch
    except ImportError as error:
        raise ValueError(
            f"device={name!r} needs PyTorch. Install corelet's 'torch' extra."
        ) from error
    if kind == "cuda" and int(number or 0) >= (found := torch.cuda.device_count()):
        raise ValueError(f"device={name!r} is absent: PyTorch finds {found} CUDA device(s) here.")
    return torch.device(name.removeprefix("torch:"))


class DeviceMatrix:
    """A matrix on a device, with the few operations that solvers apply to kernel values."""

    __array_ufunc__ = None  # So that NumPy leaves ``array @ self`` to us.

    def __init__(self, tensor: Any, dtype: np.dtype) -> None:
        self.tensor, self.dtype, self.shape = tensor, dtype, tuple(tensor.shape)

    def _send(self, array: Matrix) -> Any:
        return self.tensor.new_tensor(np.ascontiguousarray(dense(array)))

    @property
    def T(self) -> "DeviceMatrix":
        """The transpose."""
        return DeviceMatrix(self.tensor.T, self.dtype)

    def __matmul__(self, other: Matrix) -> Array:
        return _fetch(self.tensor @ self._send(other))

    def __rmatmul__(self, other: Array) -> Array:
        return _fetch(self._send(other) @ self.tensor)

    def __imul__(self, other: Array) -> "DeviceMatrix":
        self.tensor *= self._send(other)
        return self

    def __getitem__(self, rows: Array) -> Array:
        return _fetch(self.tensor[np.arange(self.shape[0])[rows].tolist()])

    def sum(self, axis: int) -> Array:
        """The sums along an axis."""
        return _fetch(self.tensor.sum(axis))


def _fetch(tensor: Any) -> Array:
    return np.asarray(tensor.cpu().numpy())


class DeviceBasis(Basis):
    """A basis whose values are made and kept on a device, one block of rows at a time."""

    def __init__(self, kernel: Kernel, points: Matrix, dtype: DTypeLike, device: str) -> None:
        import torch

        if sparse.issparse(points):
            raise ValueError(
                "A device needs dense core points, and these rows are sparse and too wide."
            )
        super().__init__(kernel, points, dtype)
        self._name, self._device = device, find_device(device)
        self._device_factor = torch.tensor(np.ascontiguousarray(self._factor), device=self._device)
        self._device_terms = self._device_factor.new_tensor(self._point_terms)

    def at(self, points: Matrix) -> Basis:
        return DeviceBasis(self.kernel, points, self.dtype, self._name)

    def cache_room(self, memory: float) -> float:
        import torch

        return (
            torch.cuda.mem_get_info(self._device)[0] / 2 if self._device.type == "cuda" else memory
        )

    def _argument(self, X: Matrix) -> Any:
        rows = self._device_factor.new_tensor(np.ascontiguousarray(dense(self._prepare(X))))
        t = rows @ self._device_factor
        if self.kernel.isotropic:
            t += self.kernel.scale * rows.square().sum(1, keepdim=True) + self._device_terms
        return t

    def _apply(self, t: Any, slope: bool) -> Any:
        if self.kernel.isotropic:
            return profile(t, self.kernel.order, slope)
        return self.kernel.polynomial(t, slope=slope)

    def values(self, X: Matrix, after: Any = None) -> DeviceMatrix:
        import torch

        values = self._apply(self._argument(X), False)
        return DeviceMatrix(
            values if after is None else torch.cat([after.tensor, values], 1), self.dtype
        )

    def values_and_slopes(self, X: Matrix) -> tuple[DeviceMatrix, DeviceMatrix]:
        t = self._argument(X)
        return DeviceMatrix(self._apply(t, False), self.dtype), DeviceMatrix(
            self._apply(t, True), self.dtype
        )
