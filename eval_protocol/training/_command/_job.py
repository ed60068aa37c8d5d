"""`ep train`: hold out rows, evaluate, train a LoRA adapter, and evaluate again."""

from collections.abc import Callable, Mapping

from eval_protocol._reports import score_text
from eval_protocol._results import compare_scores
from eval_protocol._spec import apply_settings, not_compared_notes
from eval_protocol.runner import Evaluation, Settings
from eval_protocol.training._batches import Budget, gather
from eval_protocol.training._command._configs import lora_fingerprint
from eval_protocol.training._command._evals import TrainedEval, split_rows
from eval_protocol.training._command._method import Method
from eval_protocol.training._command._output import EvalReport, TrainingReport
from eval_protocol.training._command._request import Request
from eval_protocol.training._rows import weighted_evals
from eval_protocol.training._trl import choose_cases, require_trl


class TrainingJob:
    """What can be refused without a model is refused here, and the rest in a rehearsal. The main process evaluates."""

    def __init__(
        self, evals: Mapping[Evaluation, float], request: Request, settings: Settings, say: Callable[[str], None]
    ) -> None:
        budget = Budget(settings)
        for_evaluations = Settings(db=settings.db, output_dir=settings.output_dir, _allowance=budget.allowance)
        mix = [(apply_settings(evaluation, settings), weight) for evaluation, weight in weighted_evals(evals)]
        cases = choose_cases([evaluation for evaluation, _ in mix], request.case)
        self._evals = [
            TrainedEval(evaluation, case, weight, for_evaluations)
            for (evaluation, weight), case in zip(mix, cases, strict=True)
        ]
        split_rows(self._evals, request)
        self._method = method = _method_for(request)(request, self._evals, budget, say)
        first, *others = (one.new_report() for one in self._evals)
        first.fingerprint |= request.marks | (lora_fingerprint(method.start.lora) if method.start.lora else {})
        report = TrainingReport(
            **dict(first), mixed_with=others, model=method.start.name, adapter=str(method.output.folder)
        )
        identities = [one.identity for one in self._evals]
        # Gathered, so that no process finds what the main one is about to write.
        self.report = gather(method.output.open(report, identities, resume=request.resume))[0]
        for identity, own in zip(identities, self.report.evals, strict=True):
            for note in not_compared_notes(identity.not_compared_with(own.fingerprint)) if request.resume else ():
                method.say(note)

    def run(self) -> TrainingReport | None:
        """The report, in the main process."""
        method, report = self._method, self.report
        pairs = list(zip(self._evals, report.evals, strict=True))
        for one in self._evals:
            method.say(f"{one.name}: {one.describe()}" if report.mixed_with else one.describe())
        # A groupwise scorer ranks the models of a group, so there both are evaluated together, at the end.
        early = [(one, own) for one, own in pairs if one.evaluation.mode != "groupwise"]
        try:
            if any(own.before is None for _, own in early):
                method.rehearse()
            method.save(report)
            for one, own in early if method.is_main else ():
                own.before = own.before or one.evaluate([report.model])[0]
                method.say(f"Before: {method.label(one.name)}{score_text(own.before.summary)}")
                method.save(report)
            method.train(report)
        finally:
            for one in self._evals:
                one.identity.note_state()
        if not method.is_main:
            return None
        method.save(report)
        for one, own in pairs:
            self._compare(one, own)
            method.save(report)
        return report

    def _compare(self, one: TrainedEval, own: EvalReport) -> None:
        if own.before is None or one.evaluation.mode == "groupwise":
            own.before, own.after = one.evaluate([self.report.model, self.report.adapter])
        else:
            (own.after,) = one.evaluate([self.report.adapter])
        ids = [result.experiment.experiment_id for result in (own.before, own.after)]
        own.comparison = compare_scores(ids[0], own.before.scores, ids[1], own.after.scores)


def _method_for(request: Request) -> type[Method]:
    require_trl()
    from eval_protocol.training._command._grpo import Grpo
    from eval_protocol.training._command._sft import Sft

    return Sft if request.sft_rounds else Grpo
