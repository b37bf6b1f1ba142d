"""`pmdg demo`."""

import shlex
from pathlib import Path
from statistics import fmean

from pmdg.cli.tables import print_table


def demo(*, out: Path = Path("pmdg-demo")) -> None:
    """Try pmdg without a dataset: a model with and without pseudo-domains, on shapes that it draws.

    Parameters
    ----------
    out
        The folder for the drawn dataset and the two runs.
    """
    from pmdg.experiments.demo import SOURCE, run_demo

    runs = run_demo(out)
    results = [run.result for run in runs.values()]
    rows = [(f"{SOURCE} (source)", *(f"{result['validation'][SOURCE]:.1%}" for result in results))]
    rows += [(name, *(f"{result['test'][name]:.1%}" for result in results)) for name in results[0]["test"]]
    rows += [("mean of unseen", *(f"{fmean(result['test'].values()):.1%}" for result in results))]
    print_table(("Domain", *runs), rows, numeric=(1, 2))
    print("The data is synthetic and the network small: this shows the workflow, and is no benchmark.")
    print(f"Look:  {out / 'pmdg' / 'report.html'}")
    print(
        f"Next:  {shlex.join(['pmdg', 'predict', str(out / 'pmdg'), str(out / 'shapes' / 'ink' / 'star')])}"
    )
    print("       pmdg train YOUR_PHOTOS --out run")
