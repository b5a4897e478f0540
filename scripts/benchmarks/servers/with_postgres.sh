#!/usr/bin/env bash
# with_postgres.sh FOLDER PORT COMMAND... runs a command beside a PostgreSQL whose data is in FOLDER,
# which is made if need be. Both are children of this script, so both are measured.
set -euo pipefail
folder=$1 port=$2
shift 2
programs=$(pg_config --bindir)
owner=(env -C /)
if ((EUID == 0)); then owner+=(setpriv --reuid=nobody --regid=nogroup --clear-groups); fi

if [[ ! -d $folder ]]; then
  mkdir "$folder"
  if ((EUID == 0)); then chown nobody "$folder"; fi
  "${owner[@]}" "$programs/initdb" -D "$folder" --no-sync --locale=C -E UTF8 -U bench -A trust
fi
"${owner[@]}" "$programs/postgres" -D "$folder" -p "$port" -h 127.0.0.1 -k '' &
database=$!
trap 'kill -INT $database; wait' EXIT
until "$programs/pg_isready" -q -h 127.0.0.1 -p "$port"; do
  kill -0 $database
  sleep 0.05
done

"$@" &
command=$!
trap 'kill $command' TERM
wait $command
