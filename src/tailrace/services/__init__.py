"""Everything that a caller can do, whatever the protocol. A service knows nothing of HTTP."""

from tailrace.access.policy import Policy
from tailrace.access.tokens import TokenAuthenticator
from tailrace.agents.builtin.agent import Resources
from tailrace.config import Settings
from tailrace.runs.engine import Engine
from tailrace.services.approvals import ApprovalService
from tailrace.services.assistants import AssistantService
from tailrace.services.files import FileService
from tailrace.services.reports import ReportService
from tailrace.services.runs import RunService
from tailrace.services.server import ServerService
from tailrace.services.sessions import SessionService
from tailrace.services.threads import ThreadService


class Services:
    """What routes work with.

    Routes are built once, and the server may start again with a new engine. So a route looks a
    service up here for each request, and never keeps one.
    """

    def __init__(self, settings: Settings, policy: Policy) -> None:
        self.settings = settings
        self._policy = policy

    def connect(self, engine: Engine, resources: Resources) -> None:
        policy = self._policy
        self.tokens = TokenAuthenticator(self.settings, engine.database)
        self.assistants = AssistantService(policy, engine, resources)
        self.threads = ThreadService(policy, engine)
        self.runs = RunService(policy, engine)
        self.approvals = ApprovalService(policy, engine, self.runs)
        self.files = FileService(policy, engine)
        self.reports = ReportService(policy, engine)
        self.sessions = SessionService(policy, engine)
        self.server = ServerService(policy, engine)
