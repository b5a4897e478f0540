# The start of every script: strict mode, the checkout as working directory, and --help.
# shellcheck shell=bash disable=SC2034
set -eo pipefail
# Before 4.4, as on macOS, bash takes an empty array for an unset variable.
if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)); then set -u; fi

if [[ ${1-} == -h || ${1-} == --help ]]; then
  sed -n '1d; /^#/!q; s/^# \{0,1\}//p' "$0"
  exit
fi

CALLER_DIR=$PWD
CORES=$(getconf _NPROCESSORS_ONLN 2>/dev/null || getconf NPROCESSORS_ONLN)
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
