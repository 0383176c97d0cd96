"""The tool server: a Unix socket with one line of JSON for each request and each response."""

import base64
import contextlib
import json
import logging
import select
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

from filelock import FileLock, Timeout
from pydantic import Field, ValidationError

from agents.external.client import SOCKET_NAME, address, socket_dir
from agents.external.dispatcher import ClientSession, ExternalCallDispatcher
from agents.tools.result import JsonObject, ToolResult
from backend.common.errors import InputError, Refusal
from backend.common.refusal_codes import RefusalCode
from backend.common.validation_messages import format_validation_error
from backend.config.base import StrictModel

MAX_CALL_BYTES = 65_536
_DISCONNECT_POLL_INTERVAL_S = 0.02

logger = logging.getLogger(__name__)


class ToolCallRequest(StrictModel):
    """One request on the tool socket."""

    tool: str | None = Field(None, max_length=64)  # None requests the cell description.
    arguments: JsonObject = Field(default_factory=dict)
    one_shot: bool = False


class _ToolSocketServer(socketserver.ThreadingUnixStreamServer):
    def __init__(
        self, socket_path: str, dispatcher: ExternalCallDispatcher, on_internal_error: Callable[[str], None]
    ) -> None:
        super().__init__(socket_path, _ToolConnectionHandler)
        self.dispatcher = dispatcher
        self.on_internal_error = on_internal_error
        self.one_shot_session = ClientSession()  # All one-shot connections count as one client.
        self.connections: set[socket.socket] = set()


class _ToolConnectionHandler(socketserver.StreamRequestHandler):
    server: _ToolSocketServer

    def handle(self) -> None:
        """Answer requests until the client disconnects or exceeds `MAX_CALL_BYTES`."""
        connection_session = ClientSession()
        self.server.connections.add(self.connection)
        try:
            with ThreadPoolExecutor(1, "external call") as executor, contextlib.suppress(OSError):
                while line := self.rfile.readline(MAX_CALL_BYTES):
                    if not line.endswith(b"\n"):
                        cause = f"A call is one line of at most {MAX_CALL_BYTES:,} bytes."
                        return self._send_result(
                            ToolResult.from_refusal(Refusal(RefusalCode.BAD_REQUEST, cause))
                        )
                    self._send_result(self._handle_request(line, connection_session, executor))
        finally:
            connection_session.disconnected_event.set()
            self.server.connections.discard(self.connection)

    def _handle_request(
        self, line: bytes, connection_session: ClientSession, executor: ThreadPoolExecutor
    ) -> ToolResult:
        try:
            request = ToolCallRequest.model_validate_json(line)
        except ValidationError as error:
            return ToolResult.from_refusal(Refusal(RefusalCode.BAD_REQUEST, format_validation_error(error)))
        if request.tool is None:
            return ToolResult(self.server.dispatcher.describe_cell())
        if request.one_shot and self.server.one_shot_session.disconnected_event.is_set():
            self.server.one_shot_session = ClientSession()
        session = self.server.one_shot_session if request.one_shot else connection_session
        if self._is_disconnected():
            raise ConnectionAbortedError
        result_future = executor.submit(
            self.server.dispatcher.call_tool, session, request.tool, request.arguments
        )
        while not wait([result_future], _DISCONNECT_POLL_INTERVAL_S).done:
            if self._is_disconnected():
                session.disconnected_event.set()
        if call_error := result_future.exception():
            logger.error("An external tool call failed", exc_info=call_error)
            self.server.on_internal_error(cause := f"An unexpected error stopped the arm: {call_error!r}")
            return ToolResult.from_refusal(Refusal(RefusalCode.INTERNAL, cause, "Tell the operator."))
        return result_future.result()

    def _is_disconnected(self) -> bool:
        poller = select.poll()
        poller.register(self.connection, select.POLLHUP)
        return bool(poller.poll(0))

    def _send_result(self, result: ToolResult) -> None:
        images = [
            {
                "caption": image.caption,
                "media_type": image.media_type,
                "data": base64.b64encode(image.data).decode(),
            }
            for image in result.images
        ]
        self.wfile.write(json.dumps({"result": result.data, "images": images}).encode() + b"\n")


@contextlib.contextmanager
def serve_tools(
    dispatcher: ExternalCallDispatcher, on_internal_error: Callable[[str], None]
) -> Iterator[None]:
    """Serve the tool socket. On exit, disconnect all clients, which cancels their pending calls."""
    socket_path = socket_dir() / SOCKET_NAME
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(socket_path.with_suffix(".lock"), timeout=0, thread_local=False))
        except Timeout:
            raise InputError("Another Posedeck process of this user is already serving tools.") from None
        socket_path.unlink(missing_ok=True)
        with address(SOCKET_NAME) as socket_address:
            server = stack.enter_context(_ToolSocketServer(socket_address, dispatcher, on_internal_error))
        socket_path.chmod(0o600)
        threading.Thread(target=server.serve_forever, args=(0.1,), name="tool socket", daemon=True).start()
        try:
            yield
        finally:
            socket_path.unlink(missing_ok=True)
            server.shutdown()
            server.one_shot_session.disconnected_event.set()
            for connection in list(server.connections):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
