"""Identifies the other end of a connection: its address, and on Linux the user who owns a loopback socket."""

import errno
import os
import re
import socket
import struct
from typing import Any, NamedTuple

LOOPBACK_PATTERN = r"(?:::ffff:)?127(?:\.[0-9]{1,3}){3}|::1"

PEER_KEY = "qdepot.peer"
"""The ASGI scope and WSGI environ key of a `Peer` that the server identified once for the connection."""

Address = tuple[str, Any]
"""A host and a port. Only a Unix socket has no port, and its path is not a loopback host."""

_match_loopback = re.compile(LOOPBACK_PATTERN).fullmatch

# The constants and structures of sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_LISTEN = 4, 20, 1, 10
_ALL_STATES, _LOOPBACK_INTERFACE, _NO_COOKIE = 2**32 - 1, 1, 2**64 - 1
_REQUEST = struct.Struct("=IHH8x BB2xI 2s2s16s16sIQ")  # nlmsghdr, inet_diag_req_v2, inet_diag_sockid
_RESPONSE = struct.Struct("=4xH10x xB62xII")  # nlmsghdr, inet_diag_msg. An error message is no shorter.
_EXHAUSTION_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Peer(NamedTuple):
    is_loopback: bool
    is_other_user: bool = False
    """Its socket is not known to belong to root or to this process's user."""


class _SocketInfo(NamedTuple):
    state: int
    uid: int
    inode: int
    """0 once the socket is closed, when `uid` may be 0 too."""


def is_loopback(host: str) -> bool:
    return host == "localhost" or _match_loopback(host) is not None


def identify_peer(client: Address | None, server: Address | None) -> Peer:
    """`server` is the local address of the connection, or None if it has no socket."""
    if not (client and _match_loopback(client[0])):
        return Peer(is_loopback=False)
    return Peer(is_loopback=True, is_other_user=server is not None and _is_other_user(client, server))


def _is_other_user(client: Address, server: Address) -> bool:
    """Return False where the kernel cannot tell: it has no sock_diag, or the client is outside it (WSL).

    A proxy closes or resets its connection if its caller disconnects, and the owner is then unknown.
    """
    if not hasattr(socket, "AF_NETLINK"):
        return False
    try:
        if client_socket := _find_socket(client, server):
            return not client_socket.inode or client_socket.uid not in (0, os.geteuid())
        server_socket = _find_socket(server, client)  # After a reset, only the listener matches.
    except OSError as error:
        return error.errno in _EXHAUSTION_ERRNOS  # A remote caller could cause these.
    return server_socket is not None and server_socket.state == _TCP_LISTEN


def _find_socket(source: Address, destination: Address) -> _SocketInfo | None:
    family = socket.AF_INET6 if ":" in source[0] else socket.AF_INET
    header = (_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, family, socket.IPPROTO_TCP, _ALL_STATES)
    ports = (address[1].to_bytes(2, "big") for address in (source, destination))
    hosts = (socket.inet_pton(family, address[0]) for address in (source, destination))
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink:
        netlink.send(_REQUEST.pack(*header, *ports, *hosts, _LOOPBACK_INTERFACE, _NO_COOKIE))
        message_type, *fields = _RESPONSE.unpack_from(netlink.recv(1024, socket.MSG_DONTWAIT))
    return _SocketInfo(*fields) if message_type == _SOCK_DIAG_BY_FAMILY else None
