import pytest

DEBUGGER = """
def pytest_exception_interact(call):
    *_, last = call.excinfo.traceback
    print("STOPPED IN", last.name, "row" in last.locals)

def pytest_configure(config):
    config.option.usepdb = True
"""


@pytest.mark.parametrize(
    ("body", "frame"),
    [
        ("@sums()\ndef test_it(row):\n    return {}['k']", "test_it"),
        ("@sums(score_asserts=True, passed_threshold=1)\ndef test_it(row):\n    assert not right(row)", "test_it"),
        (
            "class Mine(RolloutProcessor):\n    async def rollout(self, row, config):\n        return {}['k']\n"
            "@sums(rollout_processor=Mine())\ndef test_it(row):\n    return 1",
            "rollout",
        ),
    ],
)
def test_the_debugger_is_given_the_users_frame(project, body, frame):
    project.write(f"from eval_protocol.rollouts import RolloutProcessor\n{body}")
    project.makeconftest(DEBUGGER)
    result = project.run_here("-s", "-p", "no:debugging")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"*STOPPED IN {frame} True"])


def test_labels_name_the_cases_and_stacked_cases_keep_their_own_entries(project, model_server):
    def write(first, second):
        project.write(f"""
            @pytest.mark.parametrize("completion_params", [MODEL | {first}, MODEL | {second}])
            @sums()
            def test_it(row):
                return row.input_metadata.completion_params["model"] == "openai/good"
        """)

    weak = {"model": "openai/weak", "temperature": 1, "label": "cheap"}
    write({"model": "openai/good", "temperature": 0}, weak)
    project.run_here("-v", "--ep-save-baseline=b.json").stdout.fnmatch_lines(
        ["*test_it[[]cheap[]] PASSED*", "test_it [[]cheap[]]*"]
    )
    write({"model": "openai/weak", "temperature": 0}, weak)
    project.run_here("--ep-baseline=b.json", "-k", "not cheap").stdout.fnmatch_lines(["*The score fell from 1.000*"])
    assert not any("label" in request for request in model_server.requests)
