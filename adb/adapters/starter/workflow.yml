name: Deletion
on: [push, pull_request]
permissions:
  contents: read

jobs:
  scan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # AfterDeleteBench is not on PyPI. Set the repository variable ADB_SOURCE to where pip can get
      # it, such as git+https://HOST/PATH.git@COMMIT. Install your adapter's own packages here too.
      - name: Install
        env:
          ADB_SOURCE: ${{ vars.ADB_SOURCE }}
        run: pip install "${ADB_SOURCE:?Set the repository variable ADB_SOURCE}"
      - name: Verify
        run: >
          afterdeletebench verify --memory memory_adapter.py:MyMemory --max-leak 0.05
          --summary "$GITHUB_STEP_SUMMARY"
      # The database stays behind, since it may hold the secrets of --dossiers.
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: deletion
          path: |
            deletion.xml
            report.html
            failures
