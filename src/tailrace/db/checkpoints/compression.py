"""Compresses stored values. Most are small, and largely the same few words."""

import threading

import zstandard

# Part of the stored format: rows that were written with these words cannot be read with others.
_WORDS = """
    input_token_details cache_read cache_creation output_token_details reasoning audio
    usage_metadata input_tokens output_tokens total_tokens invalid_tool_calls tool_calls
    tool_call_id artifact status success ToolMessage HumanMessage AIMessage content type text index
    additional_kwargs response_metadata model_provider anthropic openai model_name created_at
    object response completed stop_reason end_turn stop_sequence finish_reason
    normalized_finish_reason stop finish_state complete written_by name __pregel_tasks
    updated_channels source input loop step parents run_id msgpack null channel_versions
    __start__ messages branch:to:model branch:to:tools versions_seen __input__ __start__ model tools
"""
# As MessagePack spells a short string.
_DICTIONARY = b"".join(bytes([0xA0 + len(word)]) + word.encode() for word in _WORDS.split())


class _Codec(threading.local):
    """Each thread's own Zstandard contexts, which are costly to make and cannot be shared."""

    def __init__(self) -> None:
        words = zstandard.ZstdCompressionDict(_DICTIONARY, zstandard.DICT_TYPE_RAWCONTENT)
        self.compressor = zstandard.ZstdCompressor(level=1, dict_data=words)
        self.decompressor = zstandard.ZstdDecompressor(dict_data=words)


_codec = _Codec()


def compress(data: bytes) -> bytes:
    return _codec.compressor.compress(data)


def decompress(data: bytes) -> bytes:
    return _codec.decompressor.decompress(data)
