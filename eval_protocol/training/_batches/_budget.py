"""What judges and simulated users may cost during training, and how fast they may be called."""

import os

from eval_protocol._reports import cost_text
from eval_protocol._spec import Settings
from eval_protocol.exceptions import ConfigurationError, ResourceExhaustedError
from eval_protocol.policies import Allowance, Meter
from eval_protocol.training._batches._processes import gather


class Budget(Meter):
    """The processes share it. They hear of each other's spending between batches."""

    def __init__(self, settings: Settings) -> None:
        # Asking accelerate would fix its devices before the trainer's config has chosen them.
        processes = int(os.environ.get("WORLD_SIZE") or 1)
        rpm, tpm = (limit and limit / processes for limit in (settings.rpm, settings.tpm))
        super().__init__(Allowance(settings.max_cost, rpm, tpm))
        self._of_others = 0.0

    def charge(self, dollars: float | None, model: str | None) -> None:
        """The model in training has no price, and needs none."""
        super().charge(0 if dollars is None and str(model).startswith("hf/") else dollars, model)

    def settle(self) -> None:
        """Raises in every process if a call was refused in any, since that batch is not whole."""
        allowance = self.allowance
        if allowance.max_cost is None:
            return
        own = allowance.spent - self._of_others
        spent, refusals = zip(*gather((own, self.stopped)), strict=True)
        allowance.spent, self._of_others = sum(spent), sum(spent) - own
        if refusal := next(filter(None, refusals), None):
            if refusal.is_misuse:
                raise ConfigurationError(refusal.reason)
            raise ResourceExhaustedError(
                f"Training stopped, since calls came to {cost_text(allowance.spent)}, and the budget is "
                f"{allowance.budget_text}. Resume from the latest checkpoint, with a new budget."
            )
