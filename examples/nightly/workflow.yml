# Copy to .github/workflows/nightly.yml. Shared runners are too noisy for benchmarks, so use a self-hosted one.
name: Nightly benchmarks
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
concurrency: nightly
permissions:
  contents: read
jobs:
  benchmark:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
        with:
          clean: false # Keeps the database and the build between runs.
      - run: rm -rf examples/nightly/site && ./tune nightly examples/nightly/nightly.json
      - if: ${{ !cancelled() }}
        run: cat examples/nightly/site/summary.md >>"$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: dashboard
          path: |
            examples/nightly/site
            examples/nightly/history/hone.db
