# shellcheck shell=bash
# Where ./dev installs things, and what programs need in order to find them.
# Source it to run tests or examples by hand.

export MUSTER_DEPS=${MUSTER_DEPS:-$HOME/.cache/muster}
[[ $MUSTER_DEPS == /* ]] || MUSTER_DEPS=$PWD/$MUSTER_DEPS
