"""Keeps requests that fail their signature, so that `admit` can check them again."""
