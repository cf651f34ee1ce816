"""Cobaya's supernova likelihoods on the release files, with distances computed independently of snutils."""

import numpy as np
from astropy.cosmology import w0waCDM
from cobaya.likelihoods.sn.desdovekie import DESDovekie
from cobaya.likelihoods.sn.pantheonplus import PantheonPlus
from cobaya.theory import Theory
from scipy.integrate import cumulative_trapezoid

from snutils.catalogue.io.load import get_input_files


class LocalPantheonPlus(PantheonPlus):
    """Cobaya's likelihood, on files that do not come from its installer."""

    install_options = {}


class LocalDovekie(DESDovekie):
    """Cobaya's DES likelihood, on files that do not come from its installer."""

    install_options = {}


#: Each release's likelihood in Cobaya, and the filename suffixes of its table and matrix.
RELEASES = {
    "pantheon+": (LocalPantheonPlus, ".dat", ".cov"),
    "des-dovekie": (LocalDovekie, "HD.csv", ".npz"),
}


class Astropy(Theory):
    """Distances from astropy, for any curvature and equation of state."""

    params = dict.fromkeys(["Om", "Ode", "w0", "wa"])

    def calculate(self, state, want_derived=True, **values):
        state["values"] = values

    def get_angular_diameter_distance(self, z):
        values = self.current_state["values"]
        cosmology = w0waCDM(70, values["Om"], values["Ode"], w0=values["w0"], wa=values["wa"])
        return cosmology.angular_diameter_distance(z).value


class FlatWCDM(Theory):
    """Distances from one short trapezoid sum, so that a chain's time goes to Cobaya and not to its theory."""

    params = dict.fromkeys(["Om", "w0"])
    speed = 10_000
    nodes = np.linspace(0, 2.4, 400)

    def calculate(self, state, want_derived=True, *, Om, w0):
        rate = np.sqrt(Om * (1 + self.nodes) ** 3 + (1 - Om) * (1 + self.nodes) ** (3 + 3 * w0))
        # The distance over z is nearly linear, so it interpolates well down to z = 0.
        state["ratio"] = np.r_[1, cumulative_trapezoid(1 / rate, self.nodes) / self.nodes[1:]]

    def get_angular_diameter_distance(self, z):
        return 299_792.458 / 70 * z * np.interp(z, self.nodes, self.current_state["ratio"]) / (1 + z)


def build_cobaya_input(release, directory, theory, priors):
    """Return Cobaya's input for `release` with `theory` and uniform `priors`. Write config.dataset in `directory`."""
    likelihood, *suffixes = RELEASES[release]
    table, matrix = (
        next(path for path in get_input_files(release) if path.name.endswith(suffix)).absolute()
        for suffix in suffixes
    )
    if release == "des-dovekie":
        table = _convert_to_csv(table, directory / "distances.csv")
    dataset = directory / "config.dataset"
    dataset.write_text(f"data_file = {table}\nmag_covmat_file = {matrix}\n")
    return {
        "likelihood": {"supernovae": {"external": likelihood, "dataset_file": str(dataset)}},
        "theory": {"background": theory},
        "params": {name: {"prior": list(bounds)} for name, bounds in priors.items()},
    }


def _convert_to_csv(source, target):
    """Convert the SNANA table `source` to the CSV file `target` that Cobaya reads, and return `target`."""
    lines = [
        line.split() for line in source.read_text().splitlines() if line.startswith(("VARNAMES:", "SN:"))
    ]
    target.write_text("".join(",".join(fields[1:]) + "\n" for fields in lines))
    return target
