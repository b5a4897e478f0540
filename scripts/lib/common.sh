# The start of every script: strict mode, the checkout as working directory, and --help.
# shellcheck shell=bash disable=SC2034
set -euo pipefail

if [[ ${1-} == -h || ${1-} == --help ]]; then
  sed -n '1d; /^#/!q; s/^# \{0,1\}//p' "$0"
  exit
fi

CALLER_DIR=$PWD
CORES=$(getconf _NPROCESSORS_ONLN)
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/lib/packages.sh

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Prints a path from the command line as it is to be spelled in the checkout's top directory.
from_caller() {
  local path=$1
  [[ $path == /* ]] || path=$CALLER_DIR/$path
  echo "${path#"$PWD"/}"
}
