"""The DuckDB store. Nothing outside this package imports duckdb."""
