from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage

from tailrace.protocols.resent.alignment import SENT_BY, align
from tailrace.protocols.resent.chat import Chat

# So few words that conversations repeat themselves.
questions = st.sampled_from(["yes", "no"])
exchanges = st.lists(st.tuples(questions, st.sampled_from(["Fine.", "Why?"])), max_size=5)


@given(shared=exchanges, stored=exchanges, sent=exchanges, question=questions, whole=st.booleans())
def test_the_thread_ends_up_as_the_client_has_it(shared, stored, sent, question, whole):
    transcript, chat, wanted = [], Chat("test", "thread", whole=whole or not shared), []
    for asked, answered in shared + stored:
        transcript += HumanMessage(asked, response_metadata={SENT_BY: "test"}), AIMessage(answered)
    for asked, answered in shared + sent:
        chat.add_question(asked, [])
        chat.add_reply(answered)
        wanted += asked, answered
    chat.add_question(question, [])

    found = align(chat, transcript)

    result = [message.text for message in [*transcript[: found.kept], *found.revised]]
    for exchange in chat.exchanges[found.known :]:
        result += exchange.text, *(reply.text for reply in exchange.replies)
    assert result == [*wanted, question]
    assert found.kept >= 2 * len(shared)
