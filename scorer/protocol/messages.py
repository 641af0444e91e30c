"""OpenAI's chat messages, as every route takes them."""

from typing import Literal

from msgspec import Struct

Detail = Literal["auto", "low", "high", "original"]


class ImageUrl(Struct, omit_defaults=True):
    """`url` is a `data:` URL. With a `detail` of "low", the image is read as one tile."""

    url: str
    detail: Detail | None = None


class ContentPart(Struct, omit_defaults=True):
    """One part of a message's content: `text`, `refusal` or `image_url`."""

    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: ImageUrl | str | None = None
    detail: Detail | None = None  # Where `image_url` is a text, as in the Responses API.

    @property
    def image(self) -> ImageUrl | None:
        if self.type not in ("image_url", "input_image"):
            return None
        given = self.image_url
        return ImageUrl(given, self.detail) if isinstance(given, str) else given


class FunctionCall(Struct):
    name: str
    arguments: str


class ToolCall(Struct):
    id: str
    type: Literal["function"]
    function: FunctionCall


Role = Literal["system", "developer", "user", "assistant", "tool"]


class Message(Struct, omit_defaults=True):
    """An OpenAI chat message. Other fields, which clients echo from replies, are ignored."""

    role: Role
    content: str | list[ContentPart] | None = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None  # Stands for the content, where there is none.
    function_call: FunctionCall | None = None  # Refused, and not lost: send `tool_calls`.


def images_of(messages: list[Message] | None) -> list[ImageUrl]:
    parts = (p for m in messages or () if isinstance(m.content, list) for p in m.content)
    return [image for part in parts if (image := part.image)]
