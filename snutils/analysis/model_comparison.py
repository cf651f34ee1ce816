"""The comparison of cosmologies by χ² and evidence, and its dependence on each part of the data."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from astropy.table import Table
from scipy.special import chdtrc, ndtri

from .._utils.cache import BatchCache, CacheLocation
from .._utils.docstrings import expand_docstring
from .._utils.formatting import TableDisplay, set_decimals
from .._utils.parallel import get_cpu_count, limit_blas_threads, run_batches, split_into_batches
from .._utils.types import Array
from ..catalogue.core import MIN_SUPERNOVAE, Catalogue
from ..catalogue.io.bao import ProbeSources
from ..errors import CatalogueError, format_list
from ..inference.best_fit import find_best_fits, minimise_chi2
from ..inference.fitting import fit_specification, warn_of_notes
from ..inference.result import Fit
from ..models.linear_terms import build_linear_terms, get_offset_masks
from ..models.registry import CHI2, build_likelihood
from ..models.simulate import build_simulator
from ..models.simulation.mocks import Mocks
from ..models.simulation.source import Simulator
from ..models.specification import Offsets, Scatter, Specification
from ..priors import PriorChanges

#: The redshift below which supernovae count as nearby.
MAX_NEARBY_REDSHIFT = 0.1


class ModelComparison(TableDisplay):
    """The result of `compare_models`.

    Attributes
    ----------
    table : astropy.table.Table
        One row per model, each against the first: its least chi2; delta_chi2, which is negative where it fits better;
        the significance sigma by Wilks's theorem; log_b, the log of its evidence over the first's; and p, the fraction
        of mocks of the first model with as low a delta_chi2.
    fits : dict of Fit
        The fit of each model, by name.
    null : numpy.ndarray
        The mocks' delta_chi2, shape (n_sims, models).

    Examples
    --------
    >>> study = sn.compare_models(sn.load("jla"), ["flat_lcdm", "flat_wcdm"], probes=["planck"], n_sims=100)
    >>> study.table.colnames
    ['model', 'chi2', 'delta_chi2', 'sigma', 'log_b', 'p']
    """

    def __init__(self, fits: dict[str, Fit], null: Array) -> None:
        self.fits = fits
        self.null = null
        first, *_ = fits.values()
        rows = []
        for column, (model, fit) in enumerate(fits.items()):
            delta = fit.chi2 - first.chi2
            p = (1 + np.sum(null[:, column] <= delta)) / (1 + len(null)) if len(null) else np.nan
            log_b = fit.log_evidence - first.log_evidence
            rows.append((model, fit.chi2, delta, compute_wilks_sigma(delta, first.dof - fit.dof), log_b, p))
        self.table = set_decimals(
            Table(rows=rows, names=["model", "chi2", "delta_chi2", "sigma", "log_b", "p"]), 2
        )
        self.table["p"].format = ".2g"

    @cached_property
    def rests_on(self) -> Table:
        """The last model against the first, with one thing changed in each row.

        The changes are to leave out a survey, to free its offset or that of all below z = 0.1, and to leave out the BAO
        at one redshift or a whole probe. Each row has its `kind`, delta_chi2, sigma, and the last model's best fit.
        """
        first, *_, last = (fit.likelihood for fit in self.fits.values())
        names = last.distances.prior.parameters.names

        def compare_variant(variant: tuple[str, str, Catalogue | None, dict[str, Any]]) -> tuple[Any, ...]:
            change, kind, cat, options = variant
            a, b = (
                minimise_chi2(build_likelihood(cat, _modify_specification(likelihood.spec, cat, options)))
                for likelihood in (first, last)
            )
            delta = float(b.chi2[0] - a.chi2[0])
            sigma = compute_wilks_sigma(delta, a.likelihood.dof - b.likelihood.dof)
            return change, kind, delta, sigma, *(b.parameters[name] for name in names)

        with limit_blas_threads(), ThreadPoolExecutor(get_cpu_count()) as executor:
            rows = list(executor.map(compare_variant, _generate_variants(first.catalogue, first.spec)))
        return set_decimals(Table(rows=rows, names=["change", "kind", "delta_chi2", "sigma", *names]), 2)

    def _build_display(self) -> tuple[str, Table]:
        first, *_ = self.fits.values()
        mocks = f" p is from {len(self.null):,} mocks." if len(self.null) else ""
        return f"{first.data_name}: each model against {first.model}.{mocks}", self.table


def compute_wilks_sigma(delta_chi2: float, extra_parameters: int) -> float:
    """Return the two-sided Gaussian significance of `delta_chi2` from `extra_parameters`, by Wilks's theorem."""
    if not extra_parameters:
        return np.nan if delta_chi2 else 0.0
    improvement = max(-delta_chi2 * np.sign(extra_parameters), 0)
    return abs(float(ndtri(chdtrc(abs(extra_parameters), improvement) / 2)))


@expand_docstring
def compare_models(
    cat: Catalogue | None,
    models: Sequence[str] = ("flat_lcdm", "flat_w0wa"),
    *,
    probes: ProbeSources = (),
    priors: PriorChanges | None = None,
    sigma_int: Scatter | None = None,
    mass_step: bool | None = None,
    offset: Offsets | None = None,
    n_sims: int = 1000,
    seed: int = 0,
    executor: Executor | None = None,
    cache: CacheLocation = None,
    progress: bool = True,
) -> ModelComparison:
    """Compare cosmologies by their least χ² and by their evidence.

    Each prior applies to the models that have its parameter. Light-curve fits keep one σ_int in all the models: by
    default that of the supernovae alone in the first.

    Parameters
    ----------
    cat : Catalogue or None
        The supernovae, or None for the probes alone. To allow for dust and selection, give `Fit.distances`.
    models : list of str
        Two or more cosmologies. The first is the one that the mocks are made with, at its best fit.
    {probes} {priors} {sigma_int} {mass_step} {offset}
    n_sims : int
        The number of mocks of the supernovae and the probes together. With 0 there is no p.
    {seed} {executor} {cache} {progress}

    Returns
    -------
    ModelComparison

    Examples
    --------
    >>> study = sn.compare_models(sn.load("jla"), probes=["planck"], n_sims=0)
    >>> bool(study.table["log_b"][1] < 0)
    True
    """
    if isinstance(models, str) or not 2 <= len(set(models)) == len(models):
        raise CatalogueError(f"models is a list of two or more different cosmologies; not {models!r}.")
    batch_sizes = (
        split_into_batches(n_sims, int(np.clip(2_000_000 // len(cat or [0]), 1, 500)), "n_sims")
        if n_sims
        else []
    )
    base_spec = Specification(CHI2.name, models[0], priors, sigma_int, mass_step, offset, probes=probes)
    base_spec = base_spec.with_scatter_from_priors()
    specs = [_modify_specification(base_spec, cat, {"model": model}) for model in models]
    if unknown := set(base_spec.priors or {}).difference(*(spec.priors or {} for spec in specs)):
        raise CatalogueError(f"None of these models has a parameter {format_list(map(repr, unknown))}.")
    if cat and not cat.standardised and base_spec.sigma_int is None:
        scatter = fit_specification(cat, specs[0].without_probes()).sigma_int
        specs = [replace(spec, sigma_int=scatter) for spec in specs]
    fits = {spec.model: warn_of_notes(fit_specification(cat, spec, seed)) for spec in specs}
    if not batch_sizes:
        return ModelComparison(fits, np.empty((0, len(fits))))
    first = fits[models[0]]
    # If each survey has its own σ_int, the simulator estimates those from the data.
    mock_scatter = specs[0].sigma_int if isinstance(specs[0].sigma_int, float | int) else None
    simulator = build_simulator(cat, replace(first.truth, sigma_int=mock_scatter)) if cat else None
    task = partial(_simulate_null, simulator, first.best, [fit.likelihood for fit in fits.values()])
    batch_cache = BatchCache.from_location(cache, "compare_models", cat, specs)
    return ModelComparison(
        fits, np.vstack(run_batches(task, batch_sizes, seed, executor, progress, batch_cache))
    )


def _simulate_null(
    simulator: Simulator | None,
    truth: dict[str, float],
    forms: list[Any],
    rng: np.random.Generator,
    mock_count: int,
) -> Array:
    """Draw `mock_count` mocks, with probes at `truth`, and return a column of delta_chi2 for each of `forms`."""
    mocks = (
        simulator.draw_mocks(rng, mock_count)
        if simulator
        else Mocks(np.empty((mock_count, 1, 0)), np.empty((1, 1, 0)))
    )
    observed = forms[0].distances.prior.draw_probe_data(truth, rng, mock_count)
    chi2 = np.array(
        [find_best_fits(form.with_mocks(mocks).with_probe_data(observed), False).chi2 for form in forms]
    )
    return (chi2 - chi2[0]).T


def _modify_specification(
    spec: Specification, cat: Catalogue | None, options: dict[str, Any]
) -> Specification:
    """Return `spec` with `options` applied, and without the priors whose parameters it then lacks for `cat`."""
    spec = replace(spec, **options)
    names = {*spec.cosmological_priors, *(["M0", *build_linear_terms(cat, spec)] if cat else [])}
    return replace(spec, priors={name: prior for name, prior in (spec.priors or {}).items() if name in names})


def _generate_variants(
    cat: Catalogue, spec: Specification
) -> Iterator[tuple[str, str, Catalogue | None, dict[str, Any]]]:
    """Yield the label, kind, catalogue and options of each change to `cat` and `spec` in `rests_on`."""
    full_catalogue = cat or None
    yield "All the data", "none", full_catalogue, {}
    terms = build_linear_terms(cat, spec) if cat else {}
    offsets = get_offset_masks(terms)
    surveys = {survey: cat["survey"] == survey for survey in cat.surveys}
    for name, rows in ({f"z < {MAX_NEARBY_REDSHIFT}": cat["z"] < MAX_NEARBY_REDSHIFT} | surveys).items():
        if rows.any() and not np.all(sum(offsets.values(), rows)):
            yield (
                f"Offset of {name} free",
                "offset",
                full_catalogue,
                {"offset": _restrict_offsets(offsets, slice(None)) | {"freed": rows}},
            )
    for survey, rows in surveys.items():
        if (~rows).sum() >= 2 * MIN_SUPERNOVAE:
            options: dict[str, Any] = {"offset": _restrict_offsets(offsets, ~rows) or None}
            if isinstance(spec.sigma_int, dict):
                options["sigma_int"] = {
                    name: value for name, value in spec.sigma_int.items() if name != survey
                }
            yield f"Without {survey}", "survey", cat[~rows], options
    for probe in spec.probes:
        other_probes = [other for other in spec.probes if other is not probe]
        for z in np.unique(probe.z[probe.is_bao]):
            if (selection := probe.z != z).any():
                yield (
                    f"Without {probe.name} at z = {z:g}",
                    "bao",
                    full_catalogue,
                    {"probes": [*other_probes, probe.take(selection)]},
                )
        if other_probes or cat:
            yield f"Without {probe.name}", "probe", full_catalogue, {"probes": other_probes}


def _restrict_offsets(offsets: dict[str, Any], selection: Any) -> dict[str, Any]:
    """Return the masks in `offsets` restricted to `selection`, omitting any that then has all rows or none."""
    masks = {name.removeprefix("offset").removeprefix("_"): rows[selection] for name, rows in offsets.items()}
    return {key: rows for key, rows in masks.items() if rows.any() and not rows.all()}
