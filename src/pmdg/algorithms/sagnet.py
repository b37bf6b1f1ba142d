"""Style-agnostic networks (Nam et al. 2021). Style is, as in DomainBed, the features' mean and variance."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pmdg.algorithms import Algorithm, Hparam, Logs, LogUniform, Minibatch
from pmdg.models.batch_norm import statistics_repeated
from pmdg.models.heads import make_head

_EPSILON = 1e-5


class SagNet(Algorithm):
    """Classifies content under shuffled styles, and hides the class from a head that sees only style."""

    paper = "Nam et al. 2021, arXiv 1910.11645"
    needs_images = "SagNet trains the backbone to hide the class from a style head"

    sag_w_adv = Hparam(0.1, LogUniform(-2, 1))

    def setup(self) -> None:
        self.style_head = make_head(self.num_features, self.problem.num_classes, self.nonlinear_classifier)
        self.featurizer_optimizer = self.add_optimizer(self.network.featurizer)
        self.head_optimizer = self.add_optimizer(self.network.head)
        self.style_optimizer = self.add_optimizer(self.style_head)

    def train_step(self, batch: Minibatch) -> Logs:
        soft_labels = self.soft_labels(batch)
        restyled = self.with_other_style(self.featurize(batch))
        content_loss = cross_entropy(self.network.head(restyled), soft_labels)
        self.minimise(content_loss, self.featurizer_optimizer, self.head_optimizer)

        # The featurizer does not change between the next two phases, so one pass serves both.
        with statistics_repeated(self.network, times=2):
            features = self.featurize(batch)
            style_logits = self.style_head(self.with_other_content(features.detach(), "perm_style"))
            style_loss = cross_entropy(style_logits, soft_labels)
            self.minimise(style_loss, self.style_optimizer)

            style_logits = self.style_head(self.with_other_content(features, "perm_adversary"))
            adversarial_loss = -self.sag_w_adv * style_logits.log_softmax(1).mean()
            self.minimise(adversarial_loss, self.featurizer_optimizer)
        return {
            "loss": content_loss,
            "loss_c": content_loss,
            "loss_s": style_loss,
            "loss_adv": adversarial_loss,
        }

    def with_other_style(self, features: Tensor) -> Tensor:
        content, mean, variance = _take_apart(self.dropout(features))
        others, own = self.draws.permutation("perm_content", content), self.draws.uniform("mix", mean)
        return _put_together(content, mean[others].lerp(mean, own), variance[others].lerp(variance, own))

    def with_other_content(self, features: Tensor, draw: str) -> Tensor:
        content, mean, variance = _take_apart(self.dropout(features))
        return _put_together(content.detach()[self.draws.permutation(draw, content)], mean, variance)


def _take_apart(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    variance, mean = torch.var_mean(features, dim=1, keepdim=True)
    return (features - mean) / (variance + _EPSILON).sqrt(), mean, variance


def _put_together(content: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return content * (variance + _EPSILON).sqrt() + mean
