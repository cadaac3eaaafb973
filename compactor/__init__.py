"""The service that turns raw segments into Parquet, and keeps the bucket tidy."""
