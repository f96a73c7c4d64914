"""The lookup of a loopback socket's owner, on real connections."""

import errno
import os
import socket
import struct
import sys

import pytest

from qdepot.api import peers
from qdepot.api.peers import Peer, identify_peer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sock_diag is specific to Linux.")
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a socket to another user.")

OTHER_UID = 54321


@pytest.fixture
def connect(start):
    def open_connection(server_host="127.0.0.1", client_host="127.0.0.1"):
        """Return the client's socket, and the two addresses as the server has them."""
        server_family, client_family = (
            socket.AF_INET6 if ":" in host else socket.AF_INET for host in (server_host, client_host)
        )
        listener = start(socket.socket(server_family))
        try:
            listener.bind((server_host, 0))
        except OSError:
            pytest.skip(f"This machine has no address {server_host}.")
        listener.listen()
        (client := start(socket.socket(client_family))).connect((client_host, listener.getsockname()[1]))
        connection, client_address = listener.accept()
        return client, (client_address, start(connection).getsockname())

    return open_connection


@requires_root
@pytest.mark.parametrize(
    "hosts",
    [
        ("127.0.0.1", "127.0.0.1"),
        ("::1", "::1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
    ],
)
def test_only_root_and_the_own_user_are_local(connect, monkeypatch, hosts):
    client, addresses = connect(*hosts)
    monkeypatch.setattr(os, "geteuid", lambda: OTHER_UID + 1)
    for uid, is_other_user in ((0, False), (OTHER_UID + 1, False), (OTHER_UID, True)):
        os.fchown(client.fileno(), uid, -1)
        assert identify_peer(*addresses) == Peer(True, is_other_user)


@pytest.mark.parametrize("is_reset", [False, True])
def test_owner_of_a_closed_socket_is_unknown(connect, is_reset):
    client, addresses = connect()
    assert not identify_peer(*addresses).is_other_user
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_reset, 0))
    client.close()
    assert identify_peer(*addresses).is_other_user


def test_half_closed_socket_keeps_its_owner(connect):
    client, addresses = connect()
    client.shutdown(socket.SHUT_WR)
    assert not identify_peer(*addresses).is_other_user


@pytest.mark.parametrize(("code", "is_other_user"), [(errno.EPROTONOSUPPORT, False), (errno.EMFILE, True)])
def test_only_a_system_without_the_lookup_skips_it(connect, monkeypatch, code, is_other_user):
    def raise_error(*_):
        raise OSError(code, os.strerror(code))

    _, addresses = connect()
    monkeypatch.setattr(peers, "_find_socket", raise_error)
    assert identify_peer(*addresses) == Peer(True, is_other_user)
