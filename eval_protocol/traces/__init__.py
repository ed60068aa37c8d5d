"""What an agent did in production, as rows: OpenTelemetry spans, and logs of requests and replies."""

from eval_protocol.traces._rows import load_traces

__all__ = ["load_traces"]
