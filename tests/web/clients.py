"""In-process HTTP clients."""

from fastapi.testclient import TestClient

from linesvc.web.app import create_app
from linesvc.web.line_monitor import LineMonitor


class ApiServer:
    """One application on the harness's data directory. `messages` collects what it sends to the line."""

    def __init__(self, harness):
        self.data_directory, self.messages = harness.data_directory, []
        self.monitor = LineMonitor(self.data_directory)
        self.app = create_app(self.data_directory, self.monitor, self.messages.append)

    def create_client(self, role=None, name=None, peer="127.0.0.1", base_url="http://127.0.0.1:8080"):
        """`peer` and `base_url` only fill in the request; no socket is opened."""
        client, accounts, name = (
            TestClient(self.app, base_url, client=(peer, 1)),
            self.data_directory.accounts,
            name or role,
        )
        if role:
            if not accounts.get_account(name):
                accounts.add_account(name, role)
            client.headers["authorization"] = f"Bearer {accounts.open_session(name)}"
        return client


def get_error(response):
    return response.status_code, response.json()["code"]


def list_audit_texts(client, action):
    """Return the texts of the logged entries of `action`, oldest first."""
    entries = client.get("/api/report/changes", params={"action": action}).json()["items"]
    return [entry["text"] for entry in reversed(entries)]
