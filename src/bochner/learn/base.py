"""What makes a class a scikit-learn estimator on bags."""

from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bochner._errors import InputError, check_choice, check_count
from bochner.data.bags import Bags, as_bags
from bochner.kernels import Gaussian, RadialKernel
from bochner.learn.inputs import Inputs

MAX_FREQUENCIES = 16_384


class BagEstimator(BaseEstimator):
    """Takes bags, remembers their columns, and has a `kernel` on rows."""

    kernel: RadialKernel | None
    n_frequencies: Any
    center: bool | str
    inputs_: Inputs

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Those of the kernel are spelt as in `kernel__bandwidth`."""
        nested = [name for name in params if name.startswith("kernel__")]
        changes = {name.removeprefix("kernel__"): params.pop(name) for name in nested}
        super().set_params(**params)
        if changes:  # scikit-learn would change the kernel in place, and ours are immutable
            for name in changes:
                check_choice("kernel__", name, [field.name for field in fields(self._kernel())])
            self.kernel = replace(self._kernel(), **changes)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags

    def _kernel(self) -> RadialKernel:
        if self.kernel is not None and not isinstance(self.kernel, RadialKernel):
            raise InputError(
                f"`kernel` must be a kernel with random features, such as "
                f"bochner.kernels.Gaussian(); got {self.kernel!r}."
            )
        return self.kernel or Gaussian()

    def _count_frequencies(self, default: int) -> int:
        if self.n_frequencies is None:
            return default
        check_count("n_frequencies", self.n_frequencies, most=MAX_FREQUENCIES)
        return self.n_frequencies

    def _fit_inputs(self, bags: Bags) -> Inputs:
        """Learn the columns. A bandwidth that the user gives is in the data's own units."""
        return Inputs.fit(bags, standardize=self._kernel().bandwidth is None)

    def _encode(self, bags: Any) -> Bags:
        check_is_fitted(self)
        return self.inputs_.encode(as_bags(bags))

    def _encode_to_predict(self, bags: Any) -> Bags:
        encoded = self._encode(bags)
        if self.center is not True:  # or else a bag may lie anywhere
            self.inputs_.warn_if_far(encoded)
        return encoded

    @property
    def n_features_in_(self) -> int:
        return len(self.inputs_.layout.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns seen in `fit`, if they had names."""
        if not self.inputs_.layout.named:
            raise AttributeError("The bags' columns had no names.")
        return np.array(self.inputs_.layout.columns, object)
