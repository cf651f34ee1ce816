"""Compute seeded results for each step of chapter 9's stored run. If they change, that run is stale.

Run this script immediately after a new large run, to write the results into the run's summary file.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import snutils as sn
from snutils import lightcurves

SUMMARY_PATH = Path(__file__).parents[1] / "notebooks" / "09_light_curves.json"


def compute_fingerprint() -> dict[str, Any]:
    """Return the survey descriptions under "surveys", and a list of numbers for each step under "results"."""
    jla = sn.load("jla")
    best = sn.fit_chi2(jla).best
    truth = sn.Truth(**{name: round(float(value), 3) for name, value in best.items()})
    with ThreadPoolExecutor(1) as executor:
        options = {"executor": executor, "cache": False, "progress": False}
        fitted = lightcurves.simulate(list(lightcurves.SURVEYS), replace(truth, M0=-19.25), 24, 0, **options)
    mocks = {
        "quick mock": sn.simulate(jla, truth, 0),
        "selected mock": sn.simulate(jla, replace(truth, colour_scatter=0.025), 0, selection=sn.Selection()),
        "mock from the pool": sn.simulate(jla, truth, 0, pool=sn.Pool(fitted)),
    }

    results = {"best fit": list(best.values())}
    for column in ("z", "mb", "x1", "c", "mb_err", "x1_err", "c_err", "biascor"):
        results[f"light curves, {column}"] = fitted[column][::8]
    for name, mock in mocks.items():
        results[name] = [value for column in ("mb", "x1", "c") for value in mock[column][::200]]
    for population in ("shared", "drifting"):
        mean = sn.fit_bhm(jla, population=population).mean
        results[f"{population} fit"] = [mean[name] for name in ("Om", "M0", "alpha")]
    results["ln R"] = sn.consistency(jla, 19, method="chi2", progress=False).table["log_r"]

    surveys = {name: asdict(survey) for name, survey in lightcurves.SURVEYS.items()}
    return {
        "surveys": json.loads(json.dumps(surveys)),
        "results": {name: [round(float(value), 4) for value in values] for name, values in results.items()},
    }


if __name__ == "__main__":
    summary = json.loads(SUMMARY_PATH.read_text(encoding="utf-8")) | {"fingerprint": compute_fingerprint()}
    SUMMARY_PATH.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
