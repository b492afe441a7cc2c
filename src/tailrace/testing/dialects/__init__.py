"""The model APIs. Each has the rules that a request must keep, and the frames of a reply."""

from tailrace.testing.dialects.anthropic import Anthropic
from tailrace.testing.dialects.base import Dialect
from tailrace.testing.dialects.chat import Chat
from tailrace.testing.dialects.groq import Groq
from tailrace.testing.dialects.native import Bedrock, Gemini, Ollama
from tailrace.testing.dialects.responses import Responses

DIALECTS: dict[str, type[Dialect]] = {
    "/v1/messages": Anthropic,
    "/v1/responses": Responses,
    "/v1/chat/completions": Chat,
    "/openai/v1/chat/completions": Groq,
    "/v1beta/models/{model}:streamGenerateContent": Gemini,
    "/api/chat": Ollama,
    "/model/{model}/converse-stream": Bedrock,
    # Azure's
    "/openai/deployments/{deployment}/chat/completions": Chat,
    "/openai/responses": Responses,
}
