#!/bin/bash
# Trains on every GPU of a Slurm job, through as many time limits and preemptions as it takes.
#
#   sbatch --partition gpu --nodes 2 --gpus-per-node 8 slurm/train.sh --data DATA --out RUN
#   sbatch --partition gpu --gpus-per-node 8 slurm/train.sh SCRIPT.py [ARGUMENTS]
#
# Options given to sbatch override these. docs/cluster.md explains them.
#SBATCH --job-name=mcg
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-gpu=8
#SBATCH --requeue
#SBATCH --signal=B:USR1@300
#SBATCH --open-mode=append
set -uo pipefail
: "${SLURM_JOB_ID:?submit this script with sbatch}"

# A signal would kill torchrun, so the ranks are told through a folder that they all see. They
# watch for `stop` in it, and answer with `saved`.
export MCG_MAILBOX="$PWD/.mcg-job-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}"
mkdir "$MCG_MAILBOX" || exit
trap 'rm -r "$MCG_MAILBOX"' EXIT
trap 'touch "$MCG_MAILBOX/stop"' USR1 TERM

python=python
[[ -x .venv/bin/python ]] && python=.venv/bin/python
[[ ${1:-} == *.py ]] || set -- -m mcg train "$@"

# A node's name need not resolve, but its address does.
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
address=$(sinfo --all --noheader --Node --nodes "$first" --format %o | sed -n 1p)

# The quoted part runs on each node, and so takes that node's number and GPUs.
srun --whole --kill-on-bad-exit bash -c '
    exec "$0" -m torch.distributed.run --node-rank "$SLURM_NODEID" \
        --nproc-per-node "${SLURM_GPUS_ON_NODE:-1}" "$@"' \
    "${MCG_PYTHON:-$python}" --nnodes "$SLURM_JOB_NUM_NODES" --master-addr "$address" \
    --master-port "${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}" "$@" &
step=$!
while kill -0 "$step" 2>/dev/null; do wait "$step"; done # a trap interrupts `wait`
wait "$step"
status=$?
trap '' USR1 TERM # requeueing signals this job, which must not cut its clean-up short

# scancel also makes the ranks save, but its job is no longer running. A preempted job may have
# been ended before it could save, as it started or scored.
job=$(scontrol --oneliner show job "$SLURM_JOB_ID")
[[ $job == *" JobState=RUNNING "* ]] || exit "$status"
[[ -e $MCG_MAILBOX/saved || ($status != 0 && $job =~ " PreemptTime="[0-9]) ]] || exit "$status"
echo "Requeueing job $SLURM_JOB_ID."
scontrol requeue "$SLURM_JOB_ID"
