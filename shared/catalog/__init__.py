"""How a source appears in SQL: its tables and views, on Trino and on embedded DuckDB."""
