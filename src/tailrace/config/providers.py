"""The model providers. Each is described here, and has a class in `tailrace.models`."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, Field

from tailrace.config.section import Section, Text


@dataclass(frozen=True)
class Provider:
    title: str
    model_class: str  # under `tailrace.models`
    key_variables: tuple[str, ...] = ()
    address_variables: tuple[str, ...] = ()
    needs_key: bool = True
    needs_address: bool = False
    extra: str | None = None  # of Tailrace, which installs `package`
    package: str | None = None
    # What a model takes if LangChain has no profile of it. No model takes a PDF without `pdfs`.
    images: bool = True
    pdfs: bool = False
    # The provider's limits, less base64's overhead and room for the conversation.
    max_image_bytes: int = 20 * 2**20
    max_bytes: int = 36_000_000

    def __str__(self) -> str:
        return self.title


# By the names that LangChain's `init_chat_model` takes.
PROVIDERS = {
    "anthropic": Provider(
        "Anthropic",
        "anthropic.Claude",
        ("ANTHROPIC_API_KEY",),
        ("ANTHROPIC_BASE_URL",),
        pdfs=True,
        max_image_bytes=7_800_000,
        max_bytes=22_000_000,
    ),
    "openai": Provider(
        "OpenAI", "openai.Gpt", ("OPENAI_API_KEY",), ("OPENAI_BASE_URL",), pdfs=True
    ),
    "groq": Provider(
        "Groq",
        "groq.GroqModel",
        ("GROQ_API_KEY",),
        ("GROQ_BASE_URL",),
        images=False,
        max_image_bytes=2_900_000,
        max_bytes=2_900_000,
    ),
    "compatible": Provider(
        "The compatible server",
        "openai.CompatibleModel",
        ("COMPATIBLE_API_KEY",),
        ("COMPATIBLE_BASE_URL",),
        needs_key=False,
        needs_address=True,
    ),
    "azure_openai": Provider(
        "Azure OpenAI",
        "openai.AzureGpt",
        ("AZURE_OPENAI_API_KEY",),
        ("AZURE_OPENAI_ENDPOINT",),
        needs_address=True,
        pdfs=True,
    ),
    "bedrock": Provider(
        "Bedrock",
        "extras.bedrock.BedrockModel",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME",),
        needs_key=False,  # boto3 finds AWS credentials by itself
        extra="bedrock",
        package="langchain_aws",
        max_image_bytes=3_750_000,
        max_bytes=14_000_000,
    ),
    "deepseek": Provider(
        "DeepSeek",
        "extras.deepseek.DeepSeekModel",
        ("DEEPSEEK_API_KEY",),
        ("DEEPSEEK_API_BASE",),
        extra="deepseek",
        package="langchain_deepseek",
        images=False,
    ),
    "google_genai": Provider(
        "Gemini",
        "extras.gemini.Gemini",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        ("GOOGLE_GEMINI_BASE_URL",),
        extra="google-genai",
        package="langchain_google_genai",
        pdfs=True,
        max_image_bytes=14_000_000,
        max_bytes=14_000_000,
    ),
    "mistralai": Provider(
        "Mistral",
        "extras.mistral.MistralModel",
        ("MISTRAL_API_KEY",),
        ("MISTRAL_BASE_URL",),
        extra="mistralai",
        package="langchain_mistralai",
        max_image_bytes=7_500_000,
    ),
    "ollama": Provider(
        "Ollama",
        "extras.ollama.OllamaModel",
        ("OLLAMA_API_KEY",),
        ("OLLAMA_HOST",),
        needs_key=False,
        extra="ollama",
        package="langchain_ollama",
    ),
    "openrouter": Provider(
        "OpenRouter",
        "extras.openrouter.OpenRouterModel",
        ("OPENROUTER_API_KEY",),
        ("OPENROUTER_API_BASE",),
        extra="openrouter",
        package="langchain_openrouter",
    ),
    "xai": Provider(
        "xAI",
        "extras.xai.Grok",
        ("XAI_API_KEY",),
        ("XAI_API_BASE",),
        extra="xai",
        package="langchain_xai",
    ),
}
OTHER_NAMES = {"claude": "anthropic", "bedrock_converse": "bedrock"}


def provider_named(text: str) -> str:
    """Return the one spelling of a provider's name. There need not be such a provider."""
    name = text.strip().lower()
    return OTHER_NAMES.get(name, name)


def _http_address(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError('It must be an address, such as "https://llm.example/v1".')
    return url


class ProviderConfig(Section):
    """A `[providers.NAME]` table: a server that speaks Chat Completions."""

    base_url: Annotated[Text, AfterValidator(_http_address)]
    api_key: Text | None = Field(default=None, repr=False)
