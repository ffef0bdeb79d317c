"""The calls behind `mcg train`, `eval`, `compare` and `export`. `mcg` exports them."""
