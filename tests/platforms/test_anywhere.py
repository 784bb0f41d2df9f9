"""The same sandbox, in each container and in each setting of the virtual machine."""

import json

from guest import attempts


def test_files(guest):
    setup = "mkdir -p outside project/keys; cd project; touch .env .bashrc keys/a token"
    acts = dict(
        write="echo >new", rename="mkdir d && mv new d", temporary="mktemp >/dev/null",
        outside="echo >../outside/x", denied="echo >.env", protected="echo >.bashrc",
        absent="echo >.mcp.json", hidden_directory="cat keys/a", hidden_file="cat token",
        climb="cat /..$PWD/keys/a",
    )
    strict = "--allow-write . --deny-write .env --deny-read keys --deny-read token"
    loose = "--allow-write .. --unprotect .bashrc --unprotect .mcp.json"
    assert attempts(guest, setup, strict, **acts) == {"write", "rename", "temporary"}
    assert attempts(guest, setup, loose, **acts) == set(acts)


def test_nothing_is_left_behind(guest):
    assert guest.output("nsbox --allow-write . touch made; ls -A") == "made\n"


def read_after_a_save(guest, flags, wait=":"):
    """What the command finds once the host has saved a hidden file and has run `wait`."""
    return guest.output(f"""
        echo old >secret; mkfifo events go; exec 4<>events 5<>go
        nsbox {flags} --deny-read secret --events-fd 4 --timeout 20s \\
            -c 'read go; cat secret 2>&- || echo hidden' <&5 &
        read -t 20 start <&4; echo new >next; mv next secret
        {wait}; echo >&5; wait $!
    """)


def test_a_hidden_file_stays_hidden_when_the_host_saves_it(guest):
    assert read_after_a_save(guest, "") == "hidden\n"
    assert read_after_a_save(guest, "--allow-write .") == "hidden\n"


def test_without_the_broker_a_mask_returns_after_the_save(guest):
    wait = 'read -t 20 event <&4; echo "$event" | grep -o remask'
    assert read_after_a_save(guest, "--broker no --allow-write .", wait) == "remask\nhidden\n"


def test_the_command_keeps_its_ids_and_holds_no_privilege(guest):
    lines = guest.output("id -u; nsbox -c 'id -u; echo $PPID; setpriv -d'; echo").splitlines()
    assert lines[:2] == [lines[0]] * 2 and lines[2] == "1"
    assert {"no_new_privs: 1", "Capability bounding set: [none]"} <= set(lines)


def test_exit_status_and_timeout(guest):
    assert guest.output("""
        nsbox -c 'exit 7' || echo $?
        nsbox --timeout 0.2s sleep 20 2>/dev/null || echo $?
    """) == "7\n124\n"


def test_a_signal_stays_inside(guest):
    assert guest.output("""
        trap 'echo leaked' USR1
        nsbox -c 'trap "" USR1; kill -USR1 0 2>&-; echo ran'
    """) == "ran\n"


def test_the_proxy_and_the_bridge(guest):
    acts = dict(
        proxy="wget -qO/dev/null http://localhost:8000",
        bridge="wget -Y off -qO/dev/null http://127.0.0.1:9000",
        lookup="nslookup -type=a site.test 127.0.0.1 | grep -q 198.1",
    )
    flags = "--allowed-domains localhost:8000 --allowed-domains site.test"
    assert attempts(guest, "", f"{flags} --bridge '9000 127.0.0.1:8000'", **acts) == set(acts)
    assert attempts(guest, "", "", **acts) == set()


def test_reports(guest):
    directory, *lines = guest.output("""
        pwd
        nsbox --violations --events-fd 4 -c \\
            'exec 2>/dev/null; touch x; wget -q http://site.test; true' 4>events 2>log
        grep -v 'proc = host' log; cat events
    """).splitlines()
    assert lines[0] == "<sandbox_violations>"
    assert any(line.startswith("deny ") and line.endswith(f" {directory}/x") for line in lines)
    assert "deny network-outbound site.test:80 (host is not on the allow list)" in lines
    assert json.loads(lines[-1]) == {"event": "exit", "code": 0}


def test_no_home_and_no_other_variable(guest):
    assert guest.output("env -i /bin/nsbox --allow-write . /bin/sh -c 'echo $NSBOX'") == "1\n"
    guest.run("env -i /bin/nsbox --deny-read '~/.ssh' true").refused("HOME")


def test_doctor_finds_that_a_sandbox_can_start(guest):
    assert "A sandbox can start." in guest.run("nsbox --doctor").ok()


def test_nsbox_within_nsbox_names_itself_as_the_cause(guest):
    result = guest.run("nsbox --proc none nsbox --namespaces yes true")
    result.refused("already inside nsbox")
