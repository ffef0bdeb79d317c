SMALL = {"batch": 4, "precision": "float32", "denoising": 8, "device": "cpu"}
NANO = SMALL | {"model": "mcg-nano", "size": 64, "queries": 20}
