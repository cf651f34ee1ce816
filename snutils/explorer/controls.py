"""The panel of controls, and the catalogue and `Choice` that their values select."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np

from ..catalogue.core import Catalogue
from ..catalogue.io.corrections import parse_corrected_option
from ..catalogue.io.load import get_input_files
from ..catalogue.io.releases import RELEASES
from ..cosmology.models import COSMOLOGIES
from ..errors import CatalogueError
from ..models.registry import TEST_METHODS
from .choice import REST, Choice
from .sliders import LABEL_WIDTH, OffsetSlider, RangeSlider, TypedSlider, parse_numbers

#: Each cut's label, the columns that may hold it, and its slider's step.
CUTS = {
    "Redshift": (["z"], 0.01),
    "Stretch": (["x1", "salt2_x1"], 0.1),
    "Colour": (["c", "salt2_c"], 0.01),
    "Host mass": (["host_mass"], 0.1),
}
OFFSET_LABEL = "Inject in A (mag)"
KEEP_UNKNOWN_LABEL = "Cuts keep unknown values"
USER_FILE = "your own file"

#: The label of the control for each keyword of `snutils.load`.
OPTION_LABELS = {
    "raw": "Data",
    "survey": "Survey column",
    "columns": "Headings",
    "covariance": "Covariance",
    "corrected": "Corrected",
    "peculiar_velocity": "Pec. velocity",
    "included_scatter": "Scatter in errors",
    "drop_invalid": "Drop invalid rows",
}


class LoadingControls:
    """The controls for the source and the options of `snutils.load`. `controls` maps labels to widgets."""

    def __init__(self, source: str) -> None:
        is_release = source.lower() in RELEASES
        self.controls: dict[str, Any] = {
            "Catalogue": widgets.Dropdown(
                options=[*RELEASES, USER_FILE], value=source.lower() if is_release else USER_FILE
            ),
            "Path": widgets.Text("" if is_release else source, placeholder="of your table"),
            "Data": widgets.Dropdown(
                options={"as published": None, "light-curve fits": True, "distances": False}
            ),
            "Survey column": widgets.Text(placeholder="its heading"),
            "Headings": widgets.Text(placeholder="mb=peak_mag, z=zcmb"),
            "Covariance": widgets.Text(placeholder="a path, if there is one"),
            "Corrected": widgets.Text(placeholder="for selection: yes, no or a column"),
            "Pec. velocity": widgets.Text(placeholder="km/s"),
            "Scatter in errors": widgets.Text(placeholder="mag"),
            "Drop invalid rows": widgets.Checkbox(),
        }

    @property
    def is_user_file(self) -> bool:
        """Whether the source is a path rather than a release."""
        return self.controls["Catalogue"].value == USER_FILE

    def update_visibility(self) -> None:
        """Show the path controls only if the source is a file."""
        for name in ("Path", "Covariance"):
            self.controls[name].layout.display = None if self.is_user_file else "none"

    @property
    def source(self) -> str:
        """The release's name or the path."""
        if source := self._get_text("Path" if self.is_user_file else "Catalogue"):
            return source
        raise CatalogueError("Type the path of your table, and press Enter.")

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments of `snutils.load` that differ from their defaults."""
        corrected = self._get_text("Corrected")
        options = {
            "raw": self.controls["Data"].value,
            "survey": self._get_text("Survey column") or None,
            "columns": self._parse_column_names() or None,
            "covariance": (self._get_text("Covariance") or None) if self.is_user_file else None,
            "corrected": parse_corrected_option(corrected) if corrected else None,
            "peculiar_velocity": self._parse_number("Pec. velocity"),
            "included_scatter": self._parse_number("Scatter in errors"),
            "drop_invalid": self.controls["Drop invalid rows"].value or None,
        }
        return {name: value for name, value in options.items() if value is not None}

    def compute_cache_key(self) -> tuple[Any, ...]:
        """Return a value that changes whenever one of these controls or one of the user's files changes."""
        files = []
        if self.is_user_file and os.path.exists(os.path.expanduser(self.source)):
            files = get_input_files(self.source)
        if covariance_path := self.options.get("covariance"):
            files.append(Path(os.path.expanduser(covariance_path)))
        stats = [file.stat() for file in files if file.exists()]
        return (
            self.source,
            self.options,
            [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats],
        )

    def _get_text(self, name: str) -> str:
        return self.controls[name].value.strip()

    def _parse_number(self, name: str) -> float | None:
        if not (text := self._get_text(name)):
            return None
        if not (numbers := parse_numbers(text, 1)):
            raise CatalogueError(f"{name} needs a number; not {text!r}.")
        return numbers[0]

    def _parse_column_names(self) -> dict[str, str]:
        """Parse the column names from "mb=peak, z=zcmb", or from the dict that an error message suggests."""
        text = self._get_text("Headings").removeprefix("columns=").strip("{}")
        column_names = {}
        for entry in filter(str.strip, text.split(",")):
            parts = [part.strip(" \"'") for part in re.split("[=:]", entry, maxsplit=1)]
            if len(parts) != 2 or not all(parts):
                raise CatalogueError(
                    f"Headings needs our name and then yours, as in mb=peak_mag, z=zcmb; not {entry.strip()!r}."
                )
            column_names[parts[0]] = parts[1]
        return column_names


class ControlPanel(widgets.Tab):
    """The controls, on two tabs. `controls` maps labels to widgets."""

    def __init__(self, source: str) -> None:
        self.loading = LoadingControls(source)
        methods = {"default": None} | {method.test_label: name for name, method in TEST_METHODS.items()}
        self.controls: dict[str, Any] = self.loading.controls | {
            "Survey A": widgets.Dropdown(),
            "Survey B": widgets.Dropdown(),
            **{name: RangeSlider(name, step) for name, (_, step) in CUTS.items()},
            KEEP_UNKNOWN_LABEL: widgets.Checkbox(),
            OFFSET_LABEL: OffsetSlider(OFFSET_LABEL),
            "Method": widgets.Dropdown(options=methods),
            "Model": widgets.Dropdown(options=list(COSMOLOGIES)),
            "Mocks": widgets.Dropdown(options={f"{n:,}": n for n in (100, 1000, 10_000)}, value=1000),
            "x axis": widgets.Dropdown(),
            "y axis": widgets.Dropdown(),
        }
        for name, control in self.controls.items():
            if not isinstance(control, TypedSlider):
                control.description = name
                control.style.description_width = LABEL_WIDTH
                control.layout.width = "auto"
            if isinstance(control, widgets.Text):
                control.continuous_update = False
        self._cut_columns: dict[str, str] = {}
        options = [self.controls[name] for name in OPTION_LABELS.values() if name != "Data"]
        main_controls = [control for control in self.controls.values() if control not in options]
        super().__init__(
            [widgets.VBox(main_controls), widgets.VBox(options)],
            titles=["Compare", "Loading options"],
            layout={"flex": "0 0 385px"},
        )

    def observe_controls(self, callback: Callable[[], None]) -> None:
        """Call `callback` after a value changes, and after Enter in a path box, whose file may have changed."""
        for control in self.controls.values():
            getattr(control, "box", control).observe(lambda change: callback(), "value")
        for name in ("Path", "Covariance"):
            self.controls[name].on_msg(lambda *message: callback())

    @property
    def choice(self) -> Choice:
        """The current values of the controls."""
        values = {name: control.value for name, control in self.controls.items()}
        ranges = {column: values[name] for name, column in self._cut_columns.items() if values[name]}
        return Choice(
            a=values["Survey A"],
            b=values["Survey B"],
            cuts=tuple((column, low, high) for column, (low, high) in ranges.items()),
            offset=values[OFFSET_LABEL],
            method=values["Method"],
            model=values["Model"],
            n_sims=values["Mocks"],
            keep_unknown=values[KEEP_UNKNOWN_LABEL],
        )

    def sync_sliders(self) -> None:
        """Move each slider to the value in its text box."""
        for name in (*CUTS, OFFSET_LABEL):
            self.controls[name].sync_slider()

    def update_axes(self, names: Sequence[str]) -> tuple[str, str]:
        """List the parameters `names` in the axis menus, and return the selected x and y."""
        menus = [self.controls["x axis"], self.controls["y axis"]]
        _update_menu_pair(menus, [names, names], defaults=["Om", "M0", *names])
        return menus[0].value, menus[1].value

    def update_surveys(self, cat: Catalogue) -> list[str]:
        """List the surveys of `cat` in the menus. Return a sentence for each selection that had to change."""
        surveys_by_size = sorted(cat.surveys, key=lambda survey: -cat.sizes[survey])
        menus = [self.controls["Survey A"], self.controls["Survey B"]]
        previous_values = [menu.value for menu in menus]
        _update_menu_pair(menus, [surveys_by_size, [*surveys_by_size, REST]], defaults=surveys_by_size)
        return [
            f"{cat.name} has no {old}, so {menu.description} is now {menu.value}."
            for menu, old in zip(menus, previous_values, strict=True)
            if old not in (None, menu.value)
        ]

    def update_cuts(self, cat: Catalogue) -> list[str]:
        """Bind the cuts to the columns of `cat`. Return a sentence for each cut that had to be removed."""
        messages = []
        self._cut_columns = {}
        for name, (columns, _) in CUTS.items():
            control = self.controls[name]
            valid_columns = [key for key in columns if key in cat and np.isfinite(cat[key]).any()]
            if valid_columns:
                self._cut_columns[name] = valid_columns[0]
            elif control.box.value:
                messages.append(f"{cat.name} has no {name.lower()}, so that cut is gone.")
            control.set_limits(cat[valid_columns[0]] if valid_columns else None)
        return messages


def _update_menu_pair(
    menus: Sequence[widgets.Dropdown], options: Sequence[Sequence[str]], defaults: Sequence[str]
) -> None:
    """Set the `options` of two `menus`. Each keeps a valid value, or takes the first unused one of `defaults`."""
    retained_values = [
        menu.value if menu.value in menu_options else None
        for menu, menu_options in zip(menus, options, strict=True)
    ]
    unused_defaults = (
        name for name in dict.fromkeys(defaults) if name in options[0] and name not in retained_values
    )
    for menu, menu_options, value in zip(menus, options, retained_values, strict=True):
        if menu.options != tuple(menu_options):
            menu.options = menu_options
        menu.value = value or next(unused_defaults)


def append_control_hints(message: str) -> str:
    """Return the error `message`, followed by the location of the control for each keyword that it mentions."""
    hints = []
    for keyword, label in OPTION_LABELS.items():
        if re.search(rf"\b{keyword}=", message):
            tab = "Compare" if label == "Data" else "Loading options"
            hints.append(f"Here {keyword}= is “{label}”, under {tab}.")
    if "neither a file nor a release" in message:
        hints.append(f"A relative path starts in {Path.cwd()}.")
    return " ".join([message, *hints])
