name: Deletion
on: [push, pull_request]
permissions:
  contents: read

jobs:
  scan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # AfterDeleteBench is not on PyPI. Set the repository variable ADB_SOURCE to where pip can get
      # it, such as git+https://HOST/PATH.git@COMMIT. Install your adapter's own packages here too.
      - name: Install
        env:
          ADB_SOURCE: ${{ vars.ADB_SOURCE }}
        run: pip install "${ADB_SOURCE:?Set the repository variable ADB_SOURCE}"
      # It calls real deletions, and a faulty one can erase other users' data, so use staging.
      - name: Verify
        run: afterdeletebench verify --memory memory_adapter.py:MyMemory --max-leak 0.05
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: deletion
          path: |
            deletion.xml
            report.html
            adb.duckdb
