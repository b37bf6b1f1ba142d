"""What a finished run prints: how good the model is, what that figure means, and what to do next."""

import shlex

from pmdg.cli.robustness import print_robustness
from pmdg.cli.tables import print_run_accuracy
from pmdg.results import Result, are_imbalanced
from pmdg.runs import Run

_SELECTIONS = {
    "head": "a head fitted to the frozen backbone",
    "source-validation": "the weights of step {}, the best on the held-out images",
    "last": "the weights of the last step, {}",
    "latest-sound": "the weights of step {}, the latest that are not clearly worse on the held-out images",
    "swad": "SWAD's average of the weights, trained to step {}",
}


def print_outcome(run: Run) -> None:
    result = run.result
    accuracy = {"validation": result["validation"], "test": result["test"]}
    print_run_accuracy(accuracy, result["data"]["images"], result["uses_target_knowledge"], _balanced(result))
    if result["robustness"]:
        print_robustness(result["robustness"])
    if result.get("near_chance"):
        chance = 1 / len(result["data"]["classes"])
        print(
            f"This model is near chance: guessing gets {chance:.0%} right. Do not rely on it. "
            "Check the labels, add images, or train for longer."
        )
    if result["data"]["findings"].get("untrusted_validation"):
        print("The held-out accuracy is not to be trusted here. `pmdg data check` says why.")
    if not result["test"]:
        print(
            "The held-out images are like the training images. With another camera or site, accuracy is "
            "often far lower: only labelled images from there can tell."
        )
    print(f"{run.model_path} holds {_SELECTIONS[result['selection']].format(result['selected_step'])}.")
    _print_next_steps(run)


def _balanced(result: Result) -> dict[str, dict[str, float]] | None:
    """Where the classes differ in size."""
    splits = {"validation": result["validation"], "test": result["test"]}
    sizes = (
        [sum(row.values()) for row in matrix.values()] for matrix in result.get("confusion", {}).values()
    )
    if not any(map(are_imbalanced, sizes)):
        return None
    balanced = result["balanced_accuracy"]
    return {split: {name: balanced[name] for name in domains} for split, domains in splits.items()}


def _print_next_steps(run: Run) -> None:
    folder = shlex.quote(str(run.folder))
    steps = {
        f"pmdg predict {folder} IMAGES": "classify new pictures",
        f"pmdg eval {folder} DATA": "score labelled pictures from elsewhere",
        f"pmdg adapt {folder} IMAGES --out RUN2": "fit it to a new site, without labels",
        f"pmdg distil {folder} --out RUN2": "teach a small, fast network",
        f"pmdg export {folder} --out model.onnx": "ship it",
    }
    if "distillation" in run.result:
        del steps[f"pmdg distil {folder} --out RUN2"]
    if run.page_path.exists():
        print(f"To see its mistakes, open {run.page_path}. That page holds some of your pictures.")
    print("Next:")
    for command, purpose in steps.items():
        print(f"  {command:<{max(map(len, steps))}}  # {purpose}")
