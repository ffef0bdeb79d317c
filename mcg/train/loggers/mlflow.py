"""MLflow, at the store that MLFLOW_TRACKING_URI names."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from mcg.runtime.extras import needs_extra

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
with needs_extra("mlflow"):
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, RunTag

ID_FILE = "mlflow-id.txt"


class MLflow:
    """Uses a client of its own, so that a run which the calling program has open is left alone."""

    def start(self, run: Path, settings: Mapping[str, Any], step: int) -> None:
        self.client = client = MlflowClient()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "mcg")
        existing = client.get_experiment_by_name(name)
        experiment = existing.experiment_id if existing else client.create_experiment(name)
        file = run / ID_FILE
        earlier = file.read_text().strip() if step and file.exists() else None
        if earlier and client.search_runs([experiment], f"attributes.run_id = '{earlier}'"):
            self.id = earlier
            client.update_run(self.id, "RUNNING")
        else:
            self.id = client.create_run(experiment, run_name=run.resolve().name).info.run_id
            file.write_text(self.id + "\n")
        # MLflow never changes a parameter, so a setting that differs on resuming becomes a tag.
        known = client.get_run(self.id).data.params
        texts = {key: str(value) for key, value in settings.items()}
        client.log_batch(
            self.id,
            params=[Param(key, text) for key, text in texts.items() if key not in known],
            tags=[RunTag(key, text) for key, text in texts.items() if known.get(key, text) != text],
        )

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        now = round(1000 * time.time())
        metrics = [Metric(_key(name), value, now, step) for name, value in values.items()]
        self.client.log_batch(self.id, metrics, synchronous=False)

    def images(self, step: int, images: Mapping[str, Image.Image]) -> None:
        for name, image in images.items():
            self.client.log_image(self.id, image, f"{_key(name)}/step-{step:09}.jpg")

    def close(self, failed: bool) -> None:
        self.client.set_terminated(self.id, "FAILED" if failed else "FINISHED")


def _key(name: str) -> str:
    """MLflow takes few characters, and reads a key as a path. Others are spelled as numbers."""
    group, slash, rest = name.partition("/")
    return (group + slash + re.sub(r"[^\w -]", lambda found: f"_{ord(found[0]):x}_", rest))[:250]
