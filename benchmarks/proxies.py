"""How well the two measures that need no target agree with real target accuracy.

    python benchmarks/proxies.py DATA SOURCE… --out FOLDER

For each source and transform T it trains SD on Org+T: ResNet-18 with frozen BatchNorm, 64 pixels, 150 steps.
`pmdg advise` uses the same backbone and size. Finished runs in FOLDER are reused.
"""

import argparse
from pathlib import Path
from statistics import fmean

import pandas as pd

import pmdg
from pmdg.evaluation.robustness import measure_robustness
from pmdg.evaluation.scoring import own_splits
from pmdg.progress import console

CANDIDATES = "IM+AM+RA+TA+RC+MU+CM+Sketch+Toon+Fourier+PixMix+ProRC"
NETWORK = {"backbone": "resnet18.tv_in1k", "image_size": 64}
TRAINING = {
    "recipe": "paper",
    "sampling": "paired",
    "freeze_bn": True,
    "steps": 150,
    "eval_every": 150,
    "keep": "last",
}


def measure(data: str, source: str, out: Path) -> pd.DataFrame:
    rows = {}
    advice = pmdg.advise(data, source=source, candidates=CANDIDATES, flip=False, hue_jitter=False, **NETWORK)
    for each in advice.candidates:
        folder, domains = out / f"{source}-{each.name}", f"Org+{each.name}"
        run = pmdg.train(data, out=folder, source=source, pseudo_domains=domains, **NETWORK, **TRAINING)
        model = pmdg.load(run)
        rows[each.name] = {
            "score": each.score,
            "distance": each.distance,
            "label kept": 100 * each.label_kept,
            "validation": 100 * run.result["validation"][source],
            "shifts": 100 * measure_robustness(model, own_splits(model, run).validation.values())["mean"],
            "targets": 100 * fmean(run.result["test"].values()),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()

    console.quiet = True
    for source in options.sources:
        table = measure(options.data, source, options.out)
        table.loc["Spearman with targets"] = table.corr("spearman")["targets"]
        print(f"\nFrom {source}\n{table.round(2).to_string()}", flush=True)


if __name__ == "__main__":
    main()
