"""What the GPU check runs, most important first."""

from typing import NamedTuple

MODEL, OPS = "tests/benchmarks/test_model.py", "tests/benchmarks/test_ops.py"


class Job(NamedTuple):
    name: str
    seconds: float  # its time limit
    arguments: tuple[str, ...]  # of pytest
    under: tuple[str, ...] = ()  # a command that runs pytest


def sanitizer(tool):
    # Without torch's memory pool, an overrun leaves its allocation.
    under = "env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "compute-sanitizer", "--tool", tool
    under += "--error-exitcode", "1", "--kernel-name", "kns=mcg"
    return Job(tool, 150, ("tests/ops", "-k", "everywhere and bfloat16"), under)


INFERENCE = f"{MODEL}::test_inference[cuda-1-640-1.4]", f"{MODEL}::test_inference[cuda-32-640-1.8]"
STEP = f"{MODEL}::test_training_step[cuda-16-640-transformers r18]"
TRAINING = "tests/benchmarks/test_training.py::test_images_per_second_and_memory"

# Jobs of one stage run at once. A job that is timed has the GPU to itself.
STAGES = [
    [
        Job("tests", 150, ("--numprocesses", "7", "--ignore", "tests/benchmarks")),
        sanitizer("memcheck"),
        sanitizer("racecheck"),
        Job("compiling peers", 150, ("--benchmark", "--compile-only", "-n", "5", *INFERENCE, OPS)),
    ],
    [Job("training", 90, ("--benchmark", TRAINING))],
    [Job("inference", 100, ("--benchmark", *INFERENCE))],
    [Job("ops", 80, ("--benchmark", OPS))],
    [Job("training step", 55, ("--benchmark", STEP))],
]
