name: Rerun the consistency test

on: [push, workflow_dispatch]

permissions:
  contents: read

env:
  CATALOGUE: jla # a release's name, or the path of a table in the repository

jobs:
  rerun:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
      - name: Install snutils, with the pinned versions of what it needs
        run: pip install --constraint requirements.txt .
      - name: Rerun the notebook
        run: |
          mkdir -p results
          papermill notebooks/05_consistency_test.ipynb results/rerun.ipynb \
            -r catalogue "$CATALOGUE" -p n_sims 10000 -p seed 0 -p output results
      - name: Fail if the surveys disagree
        shell: python
        run: |
          import json
          import sys

          with open("results/05_consistency_test.json") as file:
              p = json.load(file)["p_adjusted"]
          print(f"The adjusted p is {p:.2g}.")
          sys.exit(p < 0.01)
      - name: Keep the notebook, its figures and its tables
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: results
          path: results
