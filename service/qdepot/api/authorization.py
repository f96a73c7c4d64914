"""Authorization by API key, or by request origin if no keys are set. Used by Flask and the fast path."""

import re
from collections.abc import Mapping
from enum import Enum
from hashlib import blake2s
from hmac import compare_digest

from qdepot.api.peers import LOOPBACK_PATTERN, Address, Peer, identify_peer
from qdepot.errors import Forbidden, Unauthorized
from qdepot.settings import Settings

Headers = Mapping[bytes, bytes]
"""Request headers by lower-case name, with the pseudo-header `HTTP_VERSION`."""

HTTP_VERSION = b":version"

_LOCAL_HOST = re.compile(rf"(?:localhost|{LOOPBACK_PATTERN}|\[::1\])(?::[0-9]+)?".encode(), re.IGNORECASE)
_PROXY_HEADERS = frozenset(
    b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-port x-forwarded-server "
    b"x-forwarded-prefix x-forwarded-scheme x-real-ip x-client-ip true-client-ip cf-connecting-ip cdn-loop "
    b"x-varnish x-envoy-expected-rq-timeout-ms".split()
)


class Permission(Enum):
    """The permission that a route requires. Its value lists the key roles that have it."""

    PUBLIC = ()
    QUERY = ("admin", "read", "feedback")
    READ = ("admin", "read")
    APPEND = ("admin", "feedback")
    ADMIN = ("admin",)

    def __init__(self, *roles: str) -> None:
        self.roles = roles


class Authorizer:
    def __init__(self, settings: Settings) -> None:
        roles = {"admin": settings.admin_keys, "read": settings.read_keys, "feedback": settings.feedback_keys}
        self._keys = [(_hash_key(key.encode()), role) for role, keys in roles.items() for key in keys]

    @property
    def uses_keys(self) -> bool:
        return bool(self._keys)

    def identify_peer(self, client: Address | None, server: Address | None) -> Peer:
        """With keys, the owner of the peer's socket does not matter, and is not looked up."""
        return identify_peer(client, None if self._keys else server)

    def authorize_request(self, permission: Permission, peer: Peer, headers: Headers) -> None:
        if not self._keys:
            _check_local_request(permission, peer, headers)
        elif permission.roles:
            self._check_key(permission, headers.get(b"authorization", b""))

    def _check_key(self, permission: Permission, authorization: bytes) -> None:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthorized("Send a key in the header Authorization: Bearer KEY.")
        key_hash = _hash_key(key.strip())
        matched_role = None
        for known_hash, role in self._keys:
            if compare_digest(known_hash, key_hash):
                if role in permission.roles:
                    return
                matched_role = role
        if matched_role is None:
            raise Unauthorized("The key in the Authorization header is not valid.")
        required_roles = " or ".join(permission.roles)
        raise Forbidden(f"A {matched_role} key cannot do this. The required role is {required_roles}.")


def _hash_key(key: bytes) -> bytes:
    """Hashes have a fixed length, so comparison time does not reveal the length of a key."""
    return blake2s(key).digest()


def _check_local_request(permission: Permission, peer: Peer, headers: Headers) -> None:
    host = headers.get(b"host", b"localhost")
    if not peer.is_loopback:
        reason = "comes from another machine"
    elif not _PROXY_HEADERS.isdisjoint(headers):
        reason = "came through a proxy"
    elif headers.get(HTTP_VERSION) != b"1.1":
        # By default, nginx before 1.29.7 adds no header and rewrites Host, but it connects with HTTP/1.0.
        reason = "is not HTTP/1.1, which indicates a proxy such as nginx"
    elif not _LOCAL_HOST.fullmatch(host):
        reason = "names a host other than localhost"
    elif peer.is_other_user:
        # A later nginx sends the same bytes as a local client, but its workers run as their own user.
        reason = "comes from a process of another user, such as a proxy"
    elif _is_cross_site(host, headers) and not _is_public_page_navigation(permission, headers):
        reason = "comes from a page of another site"
    else:
        return
    raise Forbidden(
        f"No keys are configured, so only local requests are served, and this request {reason}. "
        "Set QDEPOT_ADMIN_KEYS to serve others."
    )


def _is_cross_site(host: bytes, headers: Headers) -> bool:
    same_origin = b"http://" + host
    fetch_site = headers.get(b"sec-fetch-site")
    return headers.get(b"origin", same_origin) != same_origin or fetch_site in (b"cross-site", b"same-site")


def _is_public_page_navigation(permission: Permission, headers: Headers) -> bool:
    """Other sites may link to the dashboard and the docs, which contain no data and change no state."""
    return permission is Permission.PUBLIC and headers.get(b"sec-fetch-dest") == b"document"
