#!/usr/bin/env bash
# Without GPUs, the ranks are CPU processes. For several machines, set NNODES, NODE_RANK and MASTER_ADDR on each.
set -euo pipefail
[ $# -ge 2 ] || { echo "usage: $0 CONFIG GPUS [flags of train.py]" >&2; exit 2; }

# One machine takes any free port. Several agree on PORT, or else on one derived from the Slurm job's id.
rendezvous=(--rdzv-backend c10d --rdzv-endpoint "127.0.0.1:${PORT:-0}" --local-addr 127.0.0.1)
[ "${NNODES:-1}" = 1 ] || rendezvous=(--nnodes "$NNODES" --node-rank "${NODE_RANK:-0}"
    --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-$((20000 + ${SLURM_JOB_ID:-9500} % 12000))}")

exec "${PYTHON:-python}" -m torch.distributed.run --nproc-per-node "$2" "${rendezvous[@]}" \
    "$(dirname "$0")/train.py" "$1" --launcher pytorch "${@:3}"
