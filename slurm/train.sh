#!/bin/bash
# Trains on every GPU of a Slurm job, through as many time limits and preemptions as it takes.
#
#   sbatch --nodes 2 --gpus-per-node 8 --cpus-per-gpu 8 slurm/train.sh --data DATA --out RUN
#   sbatch --gpus-per-node 8 --cpus-per-gpu 8 slurm/train.sh SCRIPT.py [ARGUMENTS]
#
# Options given to sbatch override these. docs/cluster.md explains them. Cores are asked for
# with --mincpus, since Slurm refuses --cpus-per-gpu and --cpus-per-task together.
#SBATCH --job-name=mcg
#SBATCH --mincpus=8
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

# Or torch follows each failure with C++ stack traces about lost connections.
export TORCH_CPP_LOG_LEVEL=${TORCH_CPP_LOG_LEVEL:-ERROR}

python=python
[[ -x .venv/bin/python ]] && python=.venv/bin/python
[[ ${1:-} == *.py ]] || set -- -m mcg train "$@"

# A busy controller may not answer at once.
ask() {
    local pause answer
    for pause in 0 1 3; do
        sleep "$pause"
        answer=$("$@") && [[ -n $answer ]] && echo "${answer%%$'\n'*}" && return
    done
    return 1
}

# A node's name need not resolve, so its address is better. This script runs on the first node.
first=$(ask scontrol show hostnames "$SLURM_JOB_NODELIST") || first=$SLURMD_NODENAME
address=$(ask sinfo --all --noheader --Node --nodes "$first" --format %o) || address=$first

if ((SLURM_CPUS_ON_NODE < 4 * ${SLURM_GPUS_ON_NODE:-0})); then
    echo "$SLURM_CPUS_ON_NODE cores may not keep $SLURM_GPUS_ON_NODE GPUs busy." \
        "Give sbatch --cpus-per-gpu 8." >&2
fi

# The quoted part runs on each node, and so takes that node's number and GPUs. srun would inherit
# sbatch's --export=NONE, and with it lose even PATH.
srun --export=ALL --ntasks "$SLURM_JOB_NUM_NODES" --ntasks-per-node 1 --whole \
    --kill-on-bad-exit bash -c '
    exec "$0" -m mcg.train.distributed.launch --node-rank "$SLURM_NODEID" \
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
if ! job=$(ask scontrol --oneliner show job "$SLURM_JOB_ID"); then
    [[ -e $MCG_MAILBOX/saved ]] || exit "$status"
    echo "The run is saved, but Slurm does not answer. Submit the job again to resume." >&2
    exit 1
fi
[[ $job == *" JobState=RUNNING "* ]] || exit "$status"
[[ -e $MCG_MAILBOX/saved || ($status != 0 && $job =~ " PreemptTime="[0-9]) ]] || exit "$status"
echo "Requeueing job $SLURM_JOB_ID."
scontrol requeue "$SLURM_JOB_ID"
