"""The network with no namespaces on Linux 6.1, whose Landlock knows nothing of sockets."""

import errno

import pytest
from guest import AS_USER

NSBOX = "TMPDIR=$PWD nsbox --namespaces no"  # the guest has no /tmp
GET = "wget -qO- http://127.0.0.1:8000"


@pytest.mark.parametrize("through", ["", AS_USER], ids=["root", "user"])
def test_a_neighbours_server_is_reached_only_by_a_rule(vm, through):
    shell = vm.under(through)
    for proxy in "on", "off":
        shell.run(f"{NSBOX} {GET} -Y {proxy}").fails("wget")
        allowed = f"{NSBOX} --allowed-domains 127.0.0.1:8000 {GET} -Y {proxy}"
        assert shell.output(allowed) == "served\n"


def test_its_own_server(vm):
    script = "httpd -p 8001; wget -Y off -qO- http://127.0.0.1:8001; netstat -ltn | grep :8001"
    out = vm.run(f"echo own >index.html; {NSBOX} --mode none -c '{script}'").out
    assert out.startswith("own\n") and "127.0.0.1:8001" in out


def test_unix_sockets(vm):
    assert f"unix {errno.EPERM}\n" in vm.output(f"{NSBOX} --unix-sockets auto probe")
    assert "unix 0\n" in vm.output(f"{NSBOX} --unix-sockets all probe")
