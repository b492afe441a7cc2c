"""What a conversation held before a run, and what the run's graph changes in it."""

from collections.abc import Iterable, Iterator, Sequence

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from tailrace.threads.edits import Edit, caused, edit_of, withheld


class Past:
    def __init__(self) -> None:
        self.messages: dict[str | None, BaseMessage] = {}
        self.replies: set[str | None] = set()  # the ids after the last question, as in a pause
        self.edits: dict[str | None, Edit] = {}  # of the user's messages
        self._questions: dict[str | None, object] = {}  # their content: a node may edit in place
        self._left: dict[str | None, BaseMessage | None] = {}  # replies, as the graph left them

    @property
    def last_question(self) -> BaseMessage | None:
        return self.messages.get(next(reversed(self._questions), None))

    def add(self, messages: Iterable[BaseMessage]) -> None:
        for message in messages:
            self.messages.setdefault(message.id, message)
            if message.type == "human":
                self._questions.setdefault(message.id, message.content)
                self.replies.clear()
            else:
                self.replies.add(message.id)

    def is_question(self, message: BaseMessage) -> bool:
        return message.id in self._questions

    def is_last_question(self, message: BaseMessage) -> bool:
        """Whether this is the turn's question, or a copy of it under another id."""
        question = self.last_question
        if question is None or message.type != "human":
            return False
        return message.id == question.id or message.text.strip() == question.text.strip()

    def has_model_reply(self) -> bool:
        """Whether a model's own answer is here. One that a client has resent names no model."""
        replies = (m for m in self.messages.values() if isinstance(m, AIMessage))
        return any("model_name" in m.response_metadata and not m.tool_calls for m in replies)

    def is_constant(self, message: AIMessage) -> bool:
        """Whether a node has returned the same ready-made message as in an earlier turn."""
        if message.response_metadata or message.tool_calls or message.id in self.replies:
            return False
        return message == self.messages[message.id]

    def take_question(self, written: BaseMessage) -> None:
        """Note the edit, if the graph has changed this question's text."""
        if written.content != self._questions[written.id]:
            text = self._text_as_sent(written.id)
            if written.text != text:
                self.edits[written.id] = edit_of(self.messages[written.id], text, written.content)

    def take_replies(self, turn: Sequence[BaseMessage]) -> None:
        """Note what the final state has made of the turn's replies from before a pause."""
        left = {message.id: message for message in turn}
        for id in self.replies:
            reply = self.messages[id]
            if not isinstance(reply, AIMessage):
                continue
            if id in left:
                self._left[id] = left[id]
            elif not (reply.tool_calls or any(message.text == reply.text for message in turn)):
                self._left[id] = None  # by its text, since a state may hold it with no id

    def withhold(self, block: BaseException) -> None:
        """Replace each question that made the graph raise `block`."""
        for id in self._questions:
            question = self.edits[id].after if id in self.edits else self.messages[id]
            if caused(block, question):
                stand_in = withheld(question, block)
                self.edits[id] = edit_of(stand_in, self._text_as_sent(id), stand_in.content)

    def as_left(self, messages: Iterable[BaseMessage]) -> Iterator[BaseMessage]:
        """These messages of the turn, with the graph's changes."""
        for message in messages:
            if message.id in self.edits:
                yield self.edits[message.id].after
            elif left := self._left.get(message.id, message):
                yield left

    def _text_as_sent(self, id: str | None) -> str:
        return str(HumanMessage.model_construct(content=self._questions[id]).text)
