"""Print the server's OpenAPI description, from which src/api/schema.d.ts is generated."""

import json
import tempfile
from pathlib import Path

from eval_protocol.server._app import create_app

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    print(json.dumps(create_app(Path(folder) / "rollouts.db").openapi()))
