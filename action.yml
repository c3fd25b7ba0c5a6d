name: lossdoctor
description: Fail the job if a training run diverged, went NaN, stalled, crashed or fell behind its baseline.
branding:
  icon: activity
  color: red

inputs:
  path:
    description: Logs or folders of runs, one to a line.
    required: true
  fail-on:
    description: error, warning or never. Default is the project's setting, or else error.
  require-finished:
    description: true fails a run whose log stops short, or holds too little to judge. Default is the project's setting, or else false.
  baseline:
    description: Known-good runs to compare with, one to a line.
  tolerance:
    description: Allowed excess over the baseline, as a fraction. 0 demands equal losses.
  diff-against:
    description: The run from before the change. With it, the action grades whether the one in `path` is the same training.
  require:
    description: With diff-against, the least grade that passes. identical, rounding, equivalent (default) or different.
  rtol:
    description: With diff-against, a gap of your own to allow at every step, as a fraction.
  seed-run:
    description: With diff-against, other seeds of that run, one to a line.
  ignore:
    description: Rules to mute, one to a line.
  config:
    description: A TOML file of settings.
  report:
    description: Files to write (.md, .json, .html, .xml), one to a line.

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install lossdoctor
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/lossdoctor"
        "$RUNNER_TEMP/lossdoctor/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    # Inputs travel in the environment, so that the shell never reads them as code.
    - name: Scan
      shell: bash
      env:
        PATHS: ${{ inputs.path }}
        FAIL_ON: ${{ inputs.fail-on }}
        REQUIRE_FINISHED: ${{ inputs.require-finished }}
        BASELINES: ${{ inputs.baseline }}
        TOLERANCE: ${{ inputs.tolerance }}
        OLD: ${{ inputs.diff-against }}
        REQUIRE: ${{ inputs.require }}
        RTOL: ${{ inputs.rtol }}
        SEED_RUNS: ${{ inputs.seed-run }}
        IGNORE: ${{ inputs.ignore }}
        CONFIG: ${{ inputs.config }}
        REPORTS: ${{ inputs.report }}
      run: |
        arguments=(--format github)
        add() {
          while IFS= read -r value; do
            if [[ -n $value ]]; then arguments+=("$1$value"); fi
          done <<< "$2"
        }
        add --fail-on= "$FAIL_ON"
        case $REQUIRE_FINISHED in
          true | True | TRUE) arguments+=(--require-finished) ;;
          false | False | FALSE) arguments+=(--no-require-finished) ;;
          "") ;;
          *) echo "::error title=lossdoctor::require-finished must be true or false."; exit 2 ;;
        esac
        add --baseline= "$BASELINES"
        add --tolerance= "$TOLERANCE"
        add --require= "$REQUIRE"
        add --rtol= "$RTOL"
        add --seed-run= "$SEED_RUNS"
        add --ignore= "$IGNORE"
        add --config= "$CONFIG"
        add --report= "$REPORTS"
        arguments+=(--)
        add "" "$OLD"
        add "" "$PATHS"
        if [[ -n $OLD ]]; then command='diff'; else command='scan'; fi
        "$RUNNER_TEMP/lossdoctor/bin/lossdoctor" "$command" "${arguments[@]}"
