#!/bin/bash
# One launcher on each node, which starts a worker for each GPU. Flags for muster-run may precede
# the program:
#
#     sbatch --nodes=16 task-per-node.sbatch --max-restarts=3 train.py --lr=3e-4
#
# The nodes meet at MUSTER_ADDR if that is set, and else at a private store on the first of them.

#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --open-mode=append

set -euo pipefail

endpoint=${MUSTER_ADDR:-}
if [[ -z $endpoint ]]; then
    # This script runs on the first node. Jobs that share that node get different ports.
    endpoint=$SLURMD_NODENAME:$((26000 + SLURM_JOB_ID % 3000))
    reach="--addr=$endpoint"
    if [[ -z ${MUSTER_TOKEN:-}${MUSTER_TOKEN_FILE:-} ]]; then
        MUSTER_TOKEN=$(head -c 33 /dev/urandom | base64)
        export MUSTER_TOKEN
        # The job does not need this copy, so it goes on if the folder is read-only.
        copy=$PWD/slurm-$SLURM_JOB_ID.token
        if install -m 600 /dev/stdin "$copy" <<<"$MUSTER_TOKEN"; then
            reach+=" --token-file=${copy@Q}"
        fi
    fi
    echo "To reach this job: storectl $reach status" >&2
fi

# When one launcher ends in failure, srun is not to kill the others, which restart or say why not.
# --no-kill lets them outlive a node, if sbatch has that flag too.
exec srun --kill-on-bad-exit=0 --wait=0 --no-kill \
    muster-run --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node=gpu --rdzv-endpoint="$endpoint" "$@"
