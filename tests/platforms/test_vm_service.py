"""Services in the virtual machine, whose cgroups and /dev/log the tests are free to change."""

import textwrap

import pytest
from guest import AS_USER, example, put_file, with_sysctl

CGROUPS = "/sys/fs/cgroup"
TOTALS = "--total-memory 16M --total-processes 8 --total-cpu 50%"
HOG = "dd if=/dev/zero of=/dev/null bs=64M count=1"
FUNCTIONS = f"""
    await() {{
        for _ in $(seq 300); do eval "$1" 2>/dev/null && return; sleep 0.1; done
        echo "gave up waiting for: $1" >&2; exit 1
    }}
    trees() {{ find {CGROUPS} -name 'nsbox-*'; }}
    no_trees() {{ [ -z "$(trees)" ]; }}
"""
# It prints the limits that the command finds in its own cgroup.
LIMITS = f"""-c 'cd {CGROUPS}$(cut -d: -f3 /proc/self/cgroup); cat memory.max pids.max cpu.max'"""
EXPECTED_LIMITS = "16777216\n8\n50000 100000\n"


@pytest.fixture(scope="module")
def machine(vm):
    vm.run("nsbox --total-memory 16M true").refused("total_memory", "mount -t cgroup2")
    vm.output(f"mount -t cgroup2 none {CGROUPS}")
    return vm


@pytest.fixture
def delegated(machine):
    """A cgroup that belongs to the ordinary user, with an empty child."""
    top = f"{CGROUPS}/delegated"
    machine.output(f"""
        echo +memory +pids +cpu >{CGROUPS}/cgroup.subtree_control
        mkdir -p {top}/shell; chown -R 1000:1000 {top}
    """)
    yield top
    machine.output(f"rmdir {top}/shell {top}")


def test_totals_for_root(machine):
    assert machine.output(f"{FUNCTIONS} nsbox {TOTALS} {LIMITS}; trees") == EXPECTED_LIMITS


def test_a_busy_command_is_throttled(machine):
    assert machine.output(f"""nsbox --total-cpu 50% --timeout 20 -c '
        until grep -q "nr_throttled [1-9]" {CGROUPS}/nsbox-*/sandbox/cpu.stat \\
            {CGROUPS}/nsbox-*/sandbox/command/cpu.stat; do :; done; echo throttled'
    """) == "throttled\n"


def test_totals_need_a_delegated_cgroup(machine):
    machine.under(AS_USER).run(f"nsbox {TOTALS} true").refused("total_memory", "Delegate=yes")


def test_totals_alone_in_a_delegated_cgroup(machine, delegated):
    run = f"sh -c 'echo 0 >{delegated}/cgroup.procs; exec \"$@\"' sh {AS_USER} nsbox {TOTALS}"
    assert machine.output(f"""{FUNCTIONS}
        chmod 755 .; {run} {LIMITS}; trees; cat {delegated}/cgroup.subtree_control
        {run} -c 'echo up; sleep 100' >up & await '[ -s up ]'
        kill -9 $!; await no_trees; await '! grep -q . {delegated}/cgroup.procs'
    """) == EXPECTED_LIMITS


def test_nsboxs_children_move_with_it(machine, delegated):
    assert machine.output(f"""{FUNCTIONS}
        chmod 755 .; mkfifo -m 666 end
        sh -c 'echo 0 >{delegated}/cgroup.procs; cat end >&- & exec "$@"' sh \\
            {AS_USER} nsbox {TOTALS} {LIMITS}
        trees; grep -c . {delegated}/cgroup.procs
        : >end; await '! grep -q . {delegated}/cgroup.procs'
    """) == EXPECTED_LIMITS + "1\n"


def test_totals_beside_a_shell_keep_its_limits(machine, delegated):
    assert machine.output(f"""{FUNCTIONS}
        echo +pids >{delegated}/cgroup.subtree_control; echo 99 >{delegated}/shell/pids.max
        echo 0 >{delegated}/shell/cgroup.procs; chmod 755 .
        {AS_USER} nsbox {TOTALS} {LIMITS}
        {AS_USER} nsbox --total-memory 16M -c 'cat {delegated}/nsbox-*/pids.max'; trees
    """) == EXPECTED_LIMITS + "99\n"


def test_a_kill_for_lack_of_memory_is_reported(machine):
    assert machine.run(f"nsbox --total-memory 128M {HOG}").code == 0
    machine.run(f"nsbox --total-memory 16M {HOG}").fails("out of memory", "total_memory is 16384K")
    machine.run("nsbox --total-memory 16M dd if=/dev/zero of=/dev/shm/a bs=4K count=9000").fails(
        "out of memory")


def test_the_broker_shares_the_memory_but_not_the_processes(machine):
    assert machine.output(f"""
        nsbox --allow-write . --broker yes --total-memory 16M --total-processes 1 -c '
            echo made >file; exec grep -c . {CGROUPS}/nsbox-*/sandbox/broker/cgroup.procs'
        cat file
    """) == "1\nmade\n"


def test_the_next_run_removes_an_abandoned_cgroup(machine):
    assert machine.output(f"""{FUNCTIONS}
        nsbox {TOTALS} -c 'echo up; sleep 100' >up & await '[ -s up ]'
        kill -STOP $!; await 'grep -q stopped /proc/$!/status'  # or it would clean up by itself
        kill -9 $(cat /proc/$!/task/$!/children) $! 2>&- || :; wait $! 2>&- || :
        await "grep -q 'populated 0' $(trees)/cgroup.events"
        nsbox {TOTALS} true; trees
    """) == ""


@pytest.mark.parametrize(
    "setting", ["user.max_user_namespaces", "kernel.unprivileged_userns_clone"])
def test_a_user_where_only_root_may_create_namespaces(machine, setting):
    assert machine.under(with_sysctl(setting, 0)).output("""
        chown 1000 .
        nsbox --user 1000 --allow-write . --allowed-domains 127.0.0.1:8000 -c '
            grep CapPrm /proc/self/status; wget -qO page 127.0.0.1:8000'
        stat -c %u page; cat page
    """) == "CapPrm:\t0000000000000000\n1000\nserved\n"


PAGES = {
    "page": """id -u; logger -t www visited; echo >>/var/lib/www/visits && echo saved
               wget -Y off -qO- 127.0.0.1:8000; cat /etc/key 2>&-
               touch x 2>&- || echo read-only""",
    # It would make 255 processes, and each stays until the test ends the sandbox.
    "bomb": "b() { [ $1 = 0 ] || { b $(($1 - 1)) & b $(($1 - 1)) & }; sleep 100; }; b 7",
    "hog": f"{HOG}; echo $?",
}
SCENARIO = FUNCTIONS + """
    trap 'kill 1' EXIT
    get() { wget -qO- 192.0.2.1/cgi-bin/$1; }
    works() { get page | grep -q read-only; }
    await works; get page; await 'grep -q "www: visited" /var/messages'
    for name in nsbox nsbox-bridge broker monitor cleaner init httpd; do
        pid=$(pidof $name | tr ' ' '\\n' | while read -r pid; do
            [ $pid != 1 ] && [ "$(cat /proc/$pid/comm)" = $name ] && echo $pid; done | head -1)
        echo $name $(grep Uid /proc/$pid/status)
        kill -9 $pid; await "[ ! -e /proc/$pid/exe ]"; await works
    done
    get hog; await 'grep -q "out of memory" /var/errors'
    get bomb >/dev/null 2>&1 & await 'grep -q "max [1-9]" $(trees)/sandbox/command/pids.events'
    [ $(cat $(trees)/sandbox/command/pids.current) -le 32 ] && echo contained
    kill -9 $(trees | sed 's/.*-//'); await works; await '[ $(trees | wc -l) = 1 ]'
    mount -o bind /dev/null /bin/nsbox; kill $(trees | sed 's/.*-//'); await no_trees
"""


def test_the_appliance_example(machine):
    """BusyBox init runs as process 1 of a PID namespace, which ends with the scenario."""
    pages = "".join(put_file(f"/srv/www/cgi-bin/{name}", f"#!/bin/sh\necho\n{script}\n")
                    for name, script in PAGES.items())
    machine.output("insmod /modules/dummy.ko numdummies=0")
    result = machine.under("unshare -mn read-only-root").run(f"""
        mount -o remount,rw /; mkdir -p /etc /srv/www/cgi-bin /var; echo key >/etc/key
        (cd /etc; {example("appliance.ini")})
        {pages}
        {put_file("/etc/scenario", textwrap.dedent(SCENARIO))}
        chmod +x /srv/www/cgi-bin/*; echo www:x:33:33::/srv/www:/bin/false >/etc/passwd
        cat >/etc/inittab <<END
::sysinit:/bin/syslogd -O /var/messages
::sysinit:/bin/httpd -p 127.0.0.1:8000 -h $PWD
$(grep -o '::respawn:.*' /etc/appliance.ini)
::once:sh -e /etc/scenario >/var/result 2>&1
END
        echo served >index.html; mount -o remount,ro /; mount -t tmpfs -o mode=755 t /var
        ip link set lo up; ip link add eth0 type dummy
        ip address add 192.0.2.1/24 dev eth0; ip link set eth0 up
        : >/var/errors; CONSOLE=/var/errors unshare -pf --mount-proc init >/dev/null 2>&1 || :
        rm /dev/log; cat /var/result; cat /var/errors >&2
    """)
    names = "nsbox", "nsbox-bridge", "broker", "monitor", "cleaner", "init", "httpd"
    killed = "".join(f"{name} Uid: 33 33 33 33\n" for name in names)
    assert result.out == f"33\nsaved\nserved\nread-only\n{killed}137\ncontained\n", result.err
