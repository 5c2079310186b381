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
      # 59 pairs with no leak are the fewest that show a rate within 5%. After an incomplete scan,
      # which exits 3, the check still runs, and says what is missing.
      - name: Scan
        run: afterdeletebench scan --memory memory_adapter.py:MyMemory --pairs 60 || [ $? -eq 3 ]
      - name: Check
        run: afterdeletebench check --max-leak 0.05 --junit deletion.xml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: deletion
          path: |
            deletion.xml
            adb.duckdb
