"""DICOM C-STORE and C-ECHO."""

import logging
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, _config, build_context, evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from connectome_runtime.errors import ConnectomeError, InputError
from connectome_runtime.service.images import MAX_BYTES, read_image
from connectome_runtime.service.ledger import Ledger
from connectome_runtime.service.settings import Listener, Tls
from connectome_runtime.service.spool import Spool

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, NOT_UNDERSTOOD = 0x0000, 0xA700, 0xC000
IDLE_SECONDS = 120

# All kinds of object are taken, so that pushing a whole study does not fail at its first report.
_CLASSES = {Verification} | {context.abstract_syntax for context in AllStoragePresentationContexts}
# In order of preference, so that nothing is compressed for our sake.
_SYNTAXES = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.ExplicitVRBigEndian,
    uid.JPEG2000,
    uid.JPEGBaseline8Bit,
]


@dataclass
class _Transfer:
    requested: bool = False
    series: str | None = None  # of the latest image
    stored: int = 0
    refused: int = 0
    unanswered_bytes: int = 0


class Receiver:
    """Listens from its creation until `close`, on threads of its own."""

    def __init__(self, listener: Listener, spool: Spool, ledger: Ledger) -> None:
        self._spool, self._ledger = spool, ledger
        self._transfers: WeakKeyDictionary[Association, _Transfer] = WeakKeyDictionary()
        _config.LOG_HANDLER_LEVEL = "none"
        try:
            self._ae = AE(listener.title)
            self._ae.require_calling_aet = list(listener.callers)
        except ValueError as error:
            raise InputError(f"an AE title is 1 to 16 ASCII characters: {error}") from error
        self._ae.require_called_aet = True
        self._ae.maximum_pdu_size = 2**20
        self._ae.maximum_associations = 20
        self._ae.acse_timeout = 10  # a connection that asks for nothing holds a place this long
        self._ae.network_timeout = IDLE_SECONDS
        self._ae.add_supported_context(Verification)
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, self._connected),
            (evt.EVT_REQUESTED, _offer_contexts),
            (evt.EVT_CONN_CLOSE, self._disconnected),
            (evt.EVT_REJECTED, _rejected),
            (evt.EVT_DATA_RECV, self._count),
            (evt.EVT_DATA_SENT, _acknowledge_promptly),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_RELEASED, self._ended),
            (evt.EVT_ABORTED, self._ended),
        ]
        context = _tls_context(listener.tls) if listener.tls else None
        address = listener.host, listener.port
        try:
            self._server: Any = self._ae.start_server(address, False, context, handlers)
        except OSError as error:
            raise ConnectomeError(
                f"cannot listen on {listener.host}:{listener.port}: {error.strerror}"
            ) from error
        self.port: int = self._server.server_address[1]  # type: ignore[union-attr]

    def close(self) -> None:
        """Senders are cut off, as one that stalls in mid-message would hold up an abort."""
        self._server.shutdown()
        for association in self._server.active_associations:
            with suppress(AttributeError, OSError):  # it has just closed
                _socket(association).shutdown(socket.SHUT_RDWR)

    def _connected(self, event: evt.Event) -> None:
        self._transfers[event.assoc] = _Transfer()
        connection = _socket(event.assoc)
        connection.settimeout(IDLE_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _disconnected(self, event: evt.Event) -> None:
        if not self._transfers[event.assoc].requested:
            address = event.assoc.requestor.address
            log.info("a connection from %s sent no DICOM; if it was a sender, check TLS", address)

    def _count(self, event: evt.Event) -> None:
        """An object is held in memory until it is whole, so cut off one that could never fit."""
        transfer = self._transfers[event.assoc]
        transfer.requested = True
        transfer.unanswered_bytes += len(event.data)
        if transfer.unanswered_bytes > min(MAX_BYTES, self._spool.limit + 2**20):
            log.warning("cut off a sender whose object is larger than the spool or than 2 GiB")
            _socket(event.assoc).shutdown(socket.SHUT_RDWR)

    def _store(self, event: evt.Event) -> int:
        transfer = self._transfers[event.assoc]
        transfer.unanswered_bytes = 0
        try:
            data = event.encoded_dataset()
            image = read_image(data)
            if not image.intact:
                raise InputError("its pixels are cut short")
            self._spool.store(image, data)
            if image.series != transfer.series:
                self._move_on(transfer, image.series)
        except (ConnectomeError, OSError) as error:
            if not transfer.refused:
                log.warning("refused an image: %s", getattr(error, "strerror", error))
            transfer.refused += 1
            return NOT_UNDERSTOOD if isinstance(error, InputError) else OUT_OF_RESOURCES
        transfer.stored += 1
        return SUCCESS

    def _ended(self, event: evt.Event) -> None:
        transfer = self._transfers[event.assoc]
        released = event.event == evt.EVT_RELEASED
        if released:
            self._move_on(transfer, None)
        if transfer.stored or transfer.refused:
            ending = "released" if released else "broke off"
            log.info(
                "a sender %s: %d stored, %d refused", ending, transfer.stored, transfer.refused
            )

    def _move_on(self, transfer: _Transfer, series: str | None) -> None:
        # After a refusal the series lacks images, so it goes on waiting for them.
        if transfer.series and not transfer.refused:
            self._ledger.set_sending(transfer.series, False)
        transfer.series = series


def _offer_contexts(event: evt.Event) -> None:
    """Build only the contexts asked for: pynetdicom would copy all 170 for each connection."""
    asked = {context.abstract_syntax for context in event.assoc.requestor.requested_contexts}
    event.assoc.acceptor.supported_contexts = [
        build_context(sop_class, list(_SYNTAXES)) for sop_class in asked & _CLASSES if sop_class
    ]


def _rejected(event: evt.Event) -> None:
    reason = event.assoc.acceptor.primitive.reason_str  # type: ignore[union-attr]
    log.warning("rejected a sender at %s: %s", event.assoc.requestor.address, reason)


def _acknowledge_promptly(event: evt.Event) -> None:
    """A sender that uses Nagle's algorithm would otherwise wait 40 ms for each image."""
    with suppress(AttributeError, OSError):  # Linux only, and the socket may have just closed
        _socket(event.assoc).setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def _socket(association: Association) -> socket.socket:
    return association.dul.socket.socket  # type: ignore[union-attr, return-value]


class _LazyHandshake(ssl.SSLContext):
    """Leaves the handshake to the connection's own thread, so a silent peer blocks no other."""

    def wrap_socket(self, sock: socket.socket, *_: Any, **__: Any) -> ssl.SSLSocket:
        return super().wrap_socket(sock, server_side=True, do_handshake_on_connect=False)


def _tls_context(tls: Tls) -> ssl.SSLContext:
    context = _LazyHandshake(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(tls.certificate, tls.key, password="")
        if tls.authority:
            context.load_verify_locations(tls.authority)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        files = ", ".join(str(path) for path in (tls.certificate, tls.key, tls.authority) if path)
        raise InputError(
            f"cannot set up TLS from {files}; expected PEM files and the certificate's own key,"
            f" with no password ({error.strerror})"
        ) from error
    return context
