"""The providers whose LangChain packages come with an extra. Each is imported when first used."""
