"""What AG-UI, the AI SDK and OpenAI's API share: their clients resend the whole conversation."""
