# Copy to .github/workflows/evals.yml. It expects the evals and their baseline in evals/.
name: Evals

on: pull_request

permissions:
  contents: read

jobs:
  evals:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # List Eval Protocol there by its git URL: the name on PyPI is another project's.
      - run: pip install -r requirements.txt
      - run: pytest evals --ep-baseline evals/baseline.json --ep-report report.md --ep-db rollouts.db
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      - name: Show the report on the run's page
        if: ${{ !cancelled() }}
        run: cat report.md >> "$GITHUB_STEP_SUMMARY"
      - name: Write the transcripts as one page
        if: ${{ !cancelled() }}
        run: ep report --db rollouts.db -o report.html
      - name: Attach it
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: report.html
      - name: Keep the rows, for `ep logs --db rollouts.db`
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: rollouts
          path: rollouts.db*
