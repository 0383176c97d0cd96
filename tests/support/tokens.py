"""Counts the model calls and input tokens of an episode that runs against the loopback Messages server."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from agents.settings import AgentSettings
from app.core.application_core import ApplicationCore
from backend.events.commands import ReleaseStopCommand, RunEpisodeCommand
from backend.events.conversation import ModelCallCompleted
from tests.support.messages_server import FAKE_API_KEY, FakeMessagesServer, count_tokens, is_request_extension


@dataclass(frozen=True)
class EpisodeTokenCounts:
    """Model calls and input tokens of one episode."""

    is_success: bool
    call_count: int
    input_token_count: int
    max_request_tokens: int
    context_count: int
    is_append_only: bool  # each request only appends messages to the previous one of its context


def count_episode_tokens(
    core: ApplicationCore, task_name: str, seed: int, settings: AgentSettings
) -> EpisodeTokenCounts:
    """Run one episode against the loopback server and count its calls and input tokens."""
    core.handle_command(ReleaseStopCommand())  # clear a stop latched by an earlier episode
    context_ids: list[str] = []
    unsubscribe = core.event_bus.subscribe(
        lambda entry: (
            context_ids.append(entry.event.context_id)
            if isinstance(entry.event, ModelCallCompleted)
            else None
        )
    )
    with (
        FakeMessagesServer() as server,
        mock.patch.dict(os.environ, ANTHROPIC_API_KEY=FAKE_API_KEY, ANTHROPIC_BASE_URL=server.url),
        mock.patch.object(core.episode_manager, "agent_settings", settings),
        tempfile.TemporaryDirectory() as directory,
    ):
        ended_event = core.run_episode(RunEpisodeCommand(task_name, seed, agent="claude"), Path(directory))
    unsubscribe()
    last_requests: dict[str, dict] = {}
    is_append_only = not server.rejections
    for context_id, request in zip(context_ids, server.requests, strict=True):
        is_append_only &= context_id not in last_requests or is_request_extension(
            request, last_requests[context_id]
        )
        last_requests[context_id] = request
    token_counts = [count_tokens(request) for request in server.requests]
    return EpisodeTokenCounts(
        ended_event.outcome == "success",
        len(token_counts),
        sum(token_counts),
        max(token_counts),
        len(last_requests),
        is_append_only,
    )
