#!/usr/bin/env bash
# Usage: slurm_test.sh TUNE
# Runs a nightly config on a one-node Slurm cluster, and kills one cell. The daemons run in private namespaces, which
# have only a loopback network, and exit with this script.
set -euo pipefail
tune=$1

skip_test() {
  echo "Skipped: $*"
  exit 77
}

if (($$ != 1)); then
  ((EUID == 0)) || skip_test "only root can start Slurm's daemons."
  hash munged slurmctld slurmd sbatch ip || skip_test "install slurm-wlm, munge and iproute2."
  isolate=(setpriv --pdeathsig KILL unshare --net --uts --pid --mount-proc --kill-child)
  "${isolate[@]}" true || skip_test "this container does not allow the namespaces that keep Slurm private."
  home=$(mktemp -d)
  trap 'rm -rf "$home"' EXIT
  "${isolate[@]}" bash "$0" "$tune" "$home" || {
    find "$home" -name '*.log' -exec tail -n 15 {} +
    exit 1
  }
  exit
fi

home=$2
cd "$home"
chmod 755 .
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # Slurm resolves with AI_ADDRCONFIG, which ignores 127.0.0.1.
export SLURM_CONF=$home/slurm.conf HONE_TURNS=$home
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1
PartitionName=all Nodes=localhost Default=YES
END
mkdir state spool
mungekey --create --keyfile munge.key
munged --force --key-file "$home/munge.key" --socket "$home/munge.socket" --pid-file "$home/munged.pid" \
  --seed-file "$home/munged.seed" --log-file "$home/munged.log"
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D >slurmd.log 2>&1 &

wait_until() {
  local deadline=$((SECONDS + 40))
  while ((SECONDS < deadline)); do
    if "$@"; then return; fi
    sleep 0.1
  done
  echo "Timed out waiting for: $*"
  exit 1
}
is_node_idle() { [[ $(sinfo --noheader --format=%T) == idle ]]; }
wait_until is_node_idle

# shellcheck disable=SC2016
special_name='=<script> $(touch pwned) '\''a'
directory="$special_name 100%j"
mkdir "$directory"
cat >"$directory/nightly.json" <<END
{"bench_time": "0.01s", "devices": [{"name": "node"}], "models": [
  {"model": "edsr", "shape": "1x9x7x3", "name": "killed", "peers": ["sh", "-c", "echo \$PPID >cell.pid; sleep 100"]},
  {"model": "edsr", "shape": "1x9x7x3", "name": "$special_name"}]}
END
"$tune" nightly "$directory/nightly.json" --slurm --wait --revision "$special_name" >nightly.log 2>&1 &
nightly=$!
wait_until test -s "$directory/cell.pid"
kill -KILL "$(<"$directory/cell.pid")"
status=0
wait "$nightly" || status=$?

set -x
((status == 3))
"$tune" db export --format csv --db "$directory/hone.db" >runs.csv
grep '^"killed",.*"failed","its Slurm job ended without a result' runs.csv
grep -F "\"'$special_name\",\"host\",\"node\",1," runs.csv | grep -F ",\"'$special_name\"," | grep -F ',"ok",'
[[ $(wc -l <runs.csv) == 3 && -z $(find . -name pwned) ]]
grep -q 'timing the peers' "$directory"/hone.db-jobs/*/cell-0.log
[[ $(find . -name 'c*.log' | wc -l) == 3 ]]
