"""What the flags ask to be written once all evals have run. Under xdist only the controller does this."""

import sys
from collections.abc import Sequence

from eval_protocol._reports._baseline import save_baseline
from eval_protocol._reports._markdown import results_report
from eval_protocol._reports._outputs import write_file, write_summaries
from eval_protocol._reports._wording import summary_line
from eval_protocol._results import ExperimentResult
from eval_protocol._spec import Settings


def write_requested_files(settings: Settings, results: Sequence[ExperimentResult]) -> list[str]:
    """Returns what the user should be told about it."""
    remarks = []
    if settings.print_summary:
        for result in results:
            print(summary_line(result), file=sys.stderr)
    if settings.summary_json:
        write_summaries(settings.summary_json, results)
    if settings.report:
        write_file(settings.report, [results_report(results)])
    if settings.save_baseline:
        passed = [result for result in results if result.passed]
        if passed:
            save_baseline(settings.save_baseline, passed, all_cases=not settings.completion_params)
            remarks.append(f"Saved the baseline to {settings.save_baseline}.")
        remarks += [f"{r.experiment.name} failed, so it is not saved as a baseline." for r in results if not r.passed]
    return remarks
