# An example of the action: it gates one of this repository's samples. Start it from the Actions tab.
name: Example gate
on: workflow_dispatch

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: ./
        with:
          path: sample_logs/healthy-other-seed.log
          baseline: sample_logs/tensorboard-healthy
          report: report.html
