"""Risk distribution matching (Nguyen et al. 2024)."""

from pmdg.algorithms import Hparam, Loss, Objective, Outputs, Uniform
from pmdg.algorithms.core.distances import MMD_BANDWIDTHS, gaussian_kernel
from pmdg.algorithms.core.hparams import SMALL_DATASETS


class RDM(Objective):
    """Matches the distribution of per-image losses in the worst domain to that in all domains."""

    paper = "Nguyen et al. 2024, arXiv 2310.18598"
    least_domains = 2
    least_batch_size = 2

    batch_size = Hparam(
        88,
        Uniform(70, 100),
        on={
            SMALL_DATASETS: Objective.batch_size.on[SMALL_DATASETS],
            ("TerraIncognita", "DomainNet"): (40, Uniform(30, 60)),
        },
        least=1,
    )
    rdm_lambda = Hparam(
        5.0,
        Uniform(0.1, 10),
        on={("PACS", "TerraIncognita"): (5.0, Uniform(1, 10)), ("DomainNet",): (0.5, Uniform(0.1, 1))},
    )
    rdm_penalty_anneal_iters = Hparam(
        1500, Uniform(800, 2700), on={("DomainNet",): (2400, Uniform(1500, 3000))}, warm_up=True
    )
    variance_weight = Hparam(
        0.004, Uniform(0.001, 0.007), on={("OfficeHome", "TerraIncognita", "DomainNet"): (0.0, None)}
    )
    rdm_lr = Hparam(1.5e-5, Uniform(8e-6, 2e-5), above=0)

    def peak_learning_rate(self, step: int) -> float:
        return self.lr if step < self.rdm_penalty_anneal_iters else self.rdm_lr

    def forward(self, out: Outputs) -> Loss:
        losses, risk = out.row_losses, out.risks.mean()
        # Select the worst domain with a mask, because a slice would synchronise with the GPU.
        worst = (out.domains == out.risks.argmax()).to(losses.dtype)
        contrast = worst / worst.sum() - 1 / len(losses)
        matching = contrast @ gaussian_kernel(losses[:, None], (1e-4, *MMD_BANDWIDTHS)) @ contrast
        worst_mean = worst @ losses / worst.sum()
        variance = losses.var() + worst @ (losses - worst_mean).square() / (worst.sum() - 1)

        loss = risk
        if out.step >= self.rdm_penalty_anneal_iters:
            loss = risk + self.rdm_lambda * matching + self.variance_weight * variance
        return Loss(
            loss, total_loss=loss, erm_loss=risk, matching_penalty=matching, variance_penalty=variance
        )
