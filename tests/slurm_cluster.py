"""A real two-node Slurm cluster on this machine.

The controller and each node have a network namespace of their own, joined by a bridge and cut off
from everything else. As on Debian, a node's own name resolves to 127.0.1.1. A process namespace
makes sure that no daemon or job outlives the test.
"""

import os
import shutil
import subprocess
import time

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip", "hostname")
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
NAMESPACES = ("--net", "--pid", "--mount-proc", "--fork", "--kill-child")
PATIENCE = 300  # seconds

CONFIG = """
ClusterName=test
SlurmctldHost={host}(10.77.0.254)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=120
GresTypes=gpu
NodeName=DEFAULT CPUs=16 Gres=gpu:1
NodeName=one NodeHostname=one NodeAddr=10.77.0.1
NodeName=two NodeHostname=two NodeAddr=10.77.0.2
PartitionName=usual Nodes=one,two Default=YES PriorityTier=1 GraceTime=120
PartitionName=urgent Nodes=one,two PriorityTier=2
"""

START = """
ip link set lo up
ip link add switch up type bridge
ip address add 10.77.0.254/24 dev switch
mount -t tmpfs none /run  # for `ip netns`
mungekey --create --keyfile munge.key
munged --force --socket "$PWD/munge.socket" --key-file "$PWD/munge.key" \
    --pid-file "$PWD/munge.pid" --log-file "$PWD/munge.log" --seed-file "$PWD/munge.seed"
slurmctld -c

node() {  # its name and number, then the other's
    ip netns add $1
    ip link add $1 up master switch type veth peer name eth0 netns $1
    printf '127.0.0.1 localhost\\n127.0.1.1 %s\\n10.77.0.%s %s\\n' $1 $4 $3 >hosts-$1
    nsenter --net=/run/netns/$1 unshare --uts --mount bash -ec "
        ip link set lo up
        ip link set eth0 up
        ip address add 10.77.0.$2/24 dev eth0
        hostname $1
        mount --bind hosts-$1 /etc/hosts
        slurmd -N $1"
}
node one 1 two 2
node two 2 one 1
touch started
cat  # until the test ends, however it does
"""


def why_not():
    """The reason that no cluster can start here, if there is one."""
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=SEARCH_PATH)]:
        return f"no {', '.join(missing)}: .ci/install-slurm installs Slurm"
    if os.geteuid() != 0:
        return "Slurm's daemons need root"
    tried = subprocess.run(["unshare", *NAMESPACES, "true"], capture_output=True, text=True)
    return f"no private network for Slurm: {tried.stderr.strip()}" if tried.returncode else None


class Cluster:
    def __init__(self, folder, environment):
        self.folder = folder
        # Nothing may point at a real cluster.
        ours = {
            k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "SBATCH", "GLOO"))
        }
        self.environment = ours | environment
        self.environment |= {"PATH": SEARCH_PATH, "SLURM_CONF": str(folder / "slurm.conf")}
        host = os.uname().nodename.partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=host))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")  # Slurm only counts them

    def __enter__(self):
        self.holder = subprocess.Popen(
            ["unshare", *NAMESPACES, "bash", "-ec", START],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.PIPE,
        )
        self.wait_for(lambda: (self.folder / "started").exists(), "the daemons")
        self.wait_for(lambda: self.run("sinfo", "-hNo", "%t").split() == ["idle"] * 4, "the nodes")
        return self

    def __exit__(self, *_):
        self.holder.communicate()

    def run(self, *command):
        inside = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net", *map(str, command)]
        return subprocess.check_output(inside, cwd=self.folder, env=self.environment, text=True)

    def job(self, number):
        fields = self.run("scontrol", "--oneliner", "show", "job", number).split()
        return dict(field.split("=", 1) for field in fields if "=" in field)

    def wait_for(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.holder.poll() is None and time.monotonic() < deadline, self._logs(what)
            time.sleep(0.2)

    def _logs(self, what):
        files = [*self.folder.glob("*.log"), *self.folder.glob("*.out")]
        tails = [f"{file.name}:\n{file.read_text()[-3000:]}" for file in files]
        return "\n".join([f"waited in vain for {what}", *tails])
