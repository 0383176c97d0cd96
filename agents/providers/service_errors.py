"""Classifies the errors of model services, whose bodies differ by service and by gateway."""

import re
from collections.abc import Mapping

from agents.providers.interface import ModelError
from agents.settings import ModelEndpoint

_FATAL_STATUS_MESSAGES = {
    401: "The model service rejected the API key. {key_advice}",
    402: "The model service requires payment",
    403: "The model service denied access to {model}",
    404: "The model service has no such model or URL. Check model and base_url in agents.toml",
}
_RETRYABLE_STATUS_MESSAGES = {
    408: "The model service timed out",
    409: "The model service reported a conflict",
    429: "The model service's rate limit was reached",
    503: "The model service is overloaded",
    504: "The model service timed out",
    529: "The model service is overloaded",
}
# An error inside a stream arrives with HTTP status 200, so its type or code stands for the status.
_STATUS_BY_ERROR_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication": 401,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}
# OpenAI reports these with status 429, although waiting does not help.
_EXHAUSTED_ACCOUNT_PATTERN = re.compile("insufficient_quota|credit_balance_exhausted|spend_limit_exceeded")
# In order: Anthropic; OpenAI, OpenRouter and vLLM; OpenAI Responses; llama.cpp; Gemini.
_CONTEXT_OVERFLOW_PATTERN = re.compile(
    "prompt is too long|context.length|context window|context.size|input token count.*exceeds", re.IGNORECASE
)


def classify_service_error(
    endpoint: ModelEndpoint, body: object, status_code: int = 200, headers: Mapping[str, str] | None = None
) -> ModelError:
    """Convert the `body` of an HTTP error, or of an error event inside a stream, to a `ModelError`."""
    fields = _extract_error_fields(body)
    detail = str(fields.get("message") or body)
    error_names = [str(fields.get(key)) for key in ("code", "error_type", "type")]
    if status_code < 400:
        named_statuses = (
            int(name) if re.fullmatch(r"[45]\d\d", name) else _STATUS_BY_ERROR_NAME.get(name)
            for name in error_names
        )
        status_code = next(filter(None, named_statuses), 500)
    if _EXHAUSTED_ACCOUNT_PATTERN.search(" ".join(error_names)):
        status_code = 402
    suffix = f" ({status_code}: {detail})."
    if status_code in _FATAL_STATUS_MESSAGES:
        summary = _FATAL_STATUS_MESSAGES[status_code]
        return ModelError(summary.format(model=endpoint.model, key_advice=endpoint.key_advice) + suffix)
    if status_code in _RETRYABLE_STATUS_MESSAGES or status_code >= 500:
        retry_after = (headers or {}).get("retry-after", "")
        return ModelError(
            _RETRYABLE_STATUS_MESSAGES.get(status_code, "The model service failed") + suffix,
            "retryable",
            float(retry_after) if retry_after.replace(".", "", 1).isdecimal() else 0.0,
        )
    if status_code == 413 or _CONTEXT_OVERFLOW_PATTERN.search(" ".join([detail, *error_names])):
        return ModelError(f"The request exceeds the model's context{suffix}", "context_overflow")
    return ModelError(f"The model service rejected the request{suffix}")


def is_access_error(message: str | None) -> bool:
    """Return whether the recorded error `message` reports a refused key, account or model name."""
    prefixes = tuple(template.partition("{")[0] for template in _FATAL_STATUS_MESSAGES.values())
    return message is not None and message.startswith(prefixes)


def _extract_error_fields(body: object) -> Mapping[str, object]:
    match body:
        case [first_body, *_]:  # Gemini wraps its error in a list.
            return _extract_error_fields(first_body)
        case {"error": dict() as fields}:
            return fields
        case {"error": str() as message}:
            return {"message": message}
    return body if isinstance(body, dict) else {}
