"""Two network namespaces of the tests' own: `near`, where nsbox runs, and `far`, the internet.

The `net` fixture is a World whose processes start in `near`. Both sides run lab_mocks.py, and the
`servers` fixture adds nginx, sshd and tinyproxy to `far`.

PYTEST_DONT_REWRITE, since a test file imports this before it names it as a plugin.
"""

import os
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest

from conftest import ORDINARY_ID, SCRATCH
from world import PYTHON, World, remove_tree, wait_until

HERE = Path(__file__).parent
NEAR, FAR, SILENT, FAR6 = "10.99.0.1", "10.99.0.2", "10.99.0.9", "fd99::2"
FAR_TOO = "10.99.0.20"
IS_ROOT = os.getuid() == 0
SERVER_IDS = (ORDINARY_ID, ORDINARY_ID) if IS_ROOT else (os.getuid(), os.getgid())
HAS_IPV6 = Path("/proc/net/if_inet6").exists()

ETC = {
    "hosts": f"127.0.0.1 localhost loop.test # no wiki here\n{NEAR} self.test\n"
             f"{FAR} good.test\n{FAR_TOO} api.good.test bad.test\n",
    "resolv.conf": f"nameserver {FAR}\nsearch corp.test\n",
    "passwd": "root:x:0:0::/:/bin/sh\ntester:x:{}:{}::/:/bin/sh\n".format(*SERVER_IDS),
}


class Lab:
    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="nsbox-lab-", dir=SCRATCH))
        os.chown(self.directory, *SERVER_IDS)
        self.directory.chmod(0o755)
        self.processes = []
        for name, text in ETC.items():
            (self.directory / name).write_text(text)
        own_users = [] if IS_ROOT else ["--map-current-user", "--keep-caps"]
        self.near = self.start("unshare", *own_users, "-nm", "sh", "-ec", self.set_up_script(),
                               cwd=self.directory)
        assert self.near.stdout.readline() == b"ready\n"
        self.far_pid = int((self.directory / "far.pid").read_text())
        mocks = (HERE / "lab_mocks.py").read_text()
        for side in [self.start(*self.enter(pid), PYTHON, "-ISc", mocks, name)
                     for name, pid in (("near", self.near.pid), ("far", self.far_pid))]:
            assert side.stdout.readline() == b"ready\n"

    @staticmethod
    def set_up_script():
        ipv6 = "ip addr add fd99::{}/64 dev wire nodad" if HAS_IPV6 else ": {}"
        side = ("ip link set lo up; ip link set wire up; ip addr add {}/24 dev wire; {};"
                "echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start")
        return f"""
            for name in {" ".join(ETC)}; do mount --bind $name /etc/$name; done
            exec 3<&0
            unshare -n sh -c 'echo $$ > far.pid; exec cat' <&3 &
            until test -s far.pid; do sleep 0.01; done
            ip link add wire type veth peer name wire netns $!
            nsenter -t $! -n sh -ec '{side.format(FAR, ipv6.format(2))}'
            nsenter -t $! -n ip addr add {FAR_TOO}/24 dev wire
            {side.format(NEAR, ipv6.format(1))}
            ip neighbour add {SILENT} lladdr 02:00:00:00:00:09 dev wire
            echo ready; exec cat"""

    def enter(self, pid, ids=SERVER_IDS, directory=None):
        """A command that runs the rest of its arguments in the namespaces of that process."""
        who = ["-S", ids[0], "-G", ids[1]] if IS_ROOT else ["-U", "--preserve-credentials"]
        return ["nsenter", "-t", pid, "-n", "-m", *who, "env", "-C", directory or self.directory]

    def start(self, *words, **options):
        self.processes.append(subprocess.Popen(
            [str(word) for word in words], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            env={"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}, **options))
        return self.processes[-1]

    def log(self, name):
        path = self.directory / f"{name}.log"
        return path.read_text() if path.exists() else ""

    def close(self):
        for process in self.processes:
            with process:
                process.terminate()
        remove_tree(self.directory)


class NetWorld(World):
    lab: Lab

    def spawn(self, *words, through=(), **options):
        entry = self.lab.enter(self.lab.near.pid, (self.uid, self.gid), self.project)
        as_myself = {"user": None, "group": None, "extra_groups": None}
        return super().spawn(*words, through=[*entry, *through], **as_myself, **options)

    def client_command(self, code):
        """Python with the helpers of lab_client.py."""
        return [PYTHON, "-ISuc", (HERE / "lab_client.py").read_text() + textwrap.dedent(code)]

    def client(self, code, *flags, **options):
        return self.run(*flags, "--", *self.client_command(code), **options)

    def start_client(self, code, *flags, **options):
        return self.start(*flags, "--", *self.client_command(code), **options)


# With namespaces and without. The closest mark counts.
each_network = pytest.mark.back_ends("broker", "landlock")
# For a test that uses a port which a mock has outside, or looks at what only a namespace has.
own_network = pytest.mark.back_ends("broker")


def allow(*patterns):
    return [f"--allowed-domains={pattern}" for pattern in patterns]


@pytest.fixture(scope="session")
def lab():
    made = Lab()
    yield made
    made.close()


@pytest.fixture
def net(world, lab):
    for log in lab.directory.glob("*.log"):
        log.write_text("")
    world.__class__, world.lab = NetWorld, lab
    return world


SERVER_FILES = {
    "nginx.conf": """
        daemon off; master_process off; pid nginx.pid; events {}
        http {
            access_log off;
            client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
            uwsgi_temp_path .; scgi_temp_path .;
            server { listen 443 ssl; root www; ssl_certificate site.pem;
                     ssl_certificate_key site.key; }
        }""",
    "tinyproxy.conf": 'Port 8888\nLogFile "tinyproxy.log"\nLogLevel Connect\nBasicAuth me s3cret\n',
    "prepare.sh": """
        certificate() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@"; }
        certificate -keyout ca.key -out ca.pem -subj /CN=lab -addext keyUsage=keyCertSign
        certificate -keyout site.key -out site.pem -subj /CN=site -CA ca.pem -CAkey ca.key \\
            -addext subjectAltName=DNS:good.test,DNS:bad.test -addext basicConstraints=CA:false
        for key in host_key user_key; do ssh-keygen -q -t ed25519 -N '' -f $key; done
        git init -q work; cd work; echo cloned > file; git add file
        git -c user.name=test -c user.email=test@example.org commit -qm first
        git clone -q --bare . ../www/repo.git; git -C ../www/repo.git update-server-info
        echo 'over TLS' > ../www/page""",
}


@pytest.fixture(scope="session")
def servers(lab):
    """nginx on 443, sshd on 22 and tinyproxy on 8888. Returns the directory with their files."""
    directory, far = lab.directory, lab.enter(lab.far_pid)
    for name, text in SERVER_FILES.items():
        (directory / name).write_text(textwrap.dedent(text))
    prepared = lab.start(*far, "sh", "-e", "prepare.sh", stderr=subprocess.STDOUT)
    output = prepared.communicate()[0]
    assert prepared.returncode == 0, output
    lab.start(*far, "nginx", "-p", directory, "-c", "nginx.conf", "-e", "nginx.log")
    lab.start(*far, "tinyproxy", "-d", "-c", "tinyproxy.conf")
    lab.start(*far, "/usr/sbin/sshd", "-D", "-f", "/dev/null", "-h", directory / "host_key",
              "-oStrictModes=no", "-oPidFile=none",
              f"-oAuthorizedKeysFile={directory}/user_key.pub")

    def all_listen():
        table = Path(f"/proc/{lab.far_pid}/net/tcp").read_text()
        return all(f":{port:04X} 00000000:0000 0A" in table for port in (22, 443, 8888))
    wait_until(all_listen, "nginx, sshd and tinyproxy listen")
    return directory
