"""Write the API's OpenAPI document, against which `npm run check` type-checks the page."""

from pathlib import Path
from tempfile import TemporaryDirectory

from fastapi.testclient import TestClient

from linesvc.simulation.harness import create_isolated_config
from linesvc.storage.data_directory import DataDirectory
from linesvc.web.app import create_app
from linesvc.web.line_monitor import LineMonitor

if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        data_directory = DataDirectory(create_isolated_config(Path(directory)))
        app = create_app(data_directory, LineMonitor(data_directory), print)
        response = TestClient(app, "http://localhost", client=("127.0.0.1", 0)).get("/api/openapi.json")
    Path(__file__).with_name("openapi.json").write_bytes(response.raise_for_status().content)
