"""Sliders with a box to type in. The text in the box is the control's value.

The readout of ipywidgets rounds its value, and cannot parse the minus sign that it writes.
"""

import re
from typing import Any

import ipywidgets as widgets
import numpy as np

from .._utils.types import Array
from ..errors import CatalogueError
from .choice import format_number

LABEL_WIDTH = "112px"

_NUMBER_PATTERN = r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)"
_SEPARATOR_PATTERN = r"(?:\s*(?:to|,|-)\s*|\s+)"


def parse_numbers(text: str, count: int) -> tuple[float, ...] | None:
    """Parse `count` numbers separated by "to", a dash, a comma or whitespace. Return None for any other `text`."""
    normalised = re.sub("[−–—]", "-", text.strip().lower())
    # In "-0.3 -0.1" the second dash is a sign, so whitespace is tried first.
    for separator in (r"\s+", _SEPARATOR_PATTERN):
        if match := re.fullmatch(separator.join([_NUMBER_PATTERN] * count), normalised):
            return tuple(map(float, match.groups()))
    return None


class TypedSlider(widgets.HBox):
    """A slider and its text box. A drag sets `value` through the subclass's `_convert_drag`."""

    _is_syncing = False

    def __init__(self, name: str, placeholder: str, slider_type: type, **slider_options: float) -> None:
        self.box = widgets.Text(
            description=name,
            placeholder=placeholder,
            continuous_update=False,
            style={"description_width": LABEL_WIDTH},
            layout={"width": "238px"},
        )
        self.slider = slider_type(
            readout=False, continuous_update=False, layout={"width": "auto", "flex": "1"}, **slider_options
        )
        self.slider.observe(self._handle_slider_change, "value")
        super().__init__([self.box, self.slider])

    def _handle_slider_change(self, change: dict[str, Any]) -> None:
        if not self._is_syncing:
            self.value = self._convert_drag(change["old"], change["new"])

    def _move_slider(self, **traits: Any) -> None:
        self._is_syncing = True
        try:
            with self.slider.hold_trait_notifications():
                for name, value in traits.items():
                    setattr(self.slider, name, value)
        finally:
            self._is_syncing = False


class OffsetSlider(TypedSlider):
    """A magnitude offset."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "0", widgets.FloatSlider, min=-0.3, max=0.3, step=0.01)

    @property
    def value(self) -> float:
        """The number in the box."""
        numbers = parse_numbers(self.box.value.strip() or "0", 1)
        if numbers is None:
            raise CatalogueError(
                f"{self.box.description} needs a number, such as -0.05; not {self.box.value!r}."
            )
        return numbers[0]

    @value.setter
    def value(self, offset: float) -> None:
        self.box.value = format_number(offset) if offset else ""

    def sync_slider(self) -> None:
        """Move the slider to the number in the box."""
        self._move_slider(value=self.value)

    def _convert_drag(self, old: float, new: float) -> float:
        return round(new, 6)


class RangeSlider(TypedSlider):
    """The range of a column to keep. An empty box is no cut."""

    def __init__(self, name: str, step: float) -> None:
        super().__init__(name, "no cut", widgets.FloatRangeSlider, step=step)

    @property
    def value(self) -> tuple[float, ...] | None:
        """The lower and upper bound in the box, or None if it is empty."""
        if not self.box.value.strip():
            return None
        bounds = parse_numbers(self.box.value, 2)
        if bounds is None or bounds[0] > bounds[1]:
            raise CatalogueError(
                f"{self.box.description} needs two numbers, the lower first, such as -0.1 to 0.25; "
                f"not {self.box.value!r}. Empty the box for no cut."
            )
        return bounds

    @value.setter
    def value(self, bounds: tuple[float, ...] | None) -> None:
        self.box.value = " to ".join(map(format_number, bounds or ()))

    def sync_slider(self) -> None:
        """Normalise the text in the box, and move the slider to that range."""
        bounds = self.value
        self.value = bounds
        self._move_slider(value=bounds or (self.slider.min, self.slider.max))

    def set_limits(self, values: Array | None) -> None:
        """Set the slider's limits to the range of `values`. If `values` is None, clear and disable the cut."""
        self.box.disabled = self.slider.disabled = values is None
        self.box.placeholder = "no such column" if values is None else "no cut"
        if values is None:
            self.value = None
            return
        step = self.slider.step
        steps = values[np.isfinite(values)] / step
        low = round(step * np.floor(steps.min()), 6)
        high = round(step * (np.floor(steps.max()) + 1), 6)
        self._move_slider(min=low, max=high, value=(low, high))

    def _convert_drag(self, old: tuple[float, float], new: tuple[float, float]) -> tuple[float, ...] | None:
        if np.allclose(new, (self.slider.min, self.slider.max)):
            return None
        # The browser snaps both handles to the step, but a typed bound that was not dragged must not change.
        is_dragged = np.abs(np.subtract(new, old)) > 0.51 * self.slider.step
        return tuple(np.where(is_dragged, np.round(new, 6), old))
