"""Parses an instruction into commands. An unknown word raises an error and is never skipped."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from agents.builtin.contact_grammar import match_contact_clause
from agents.builtin.vocabulary import (
    NOUN_MODIFIERS,
    NOUN_SCORERS,
    RELATIONS_BY_PHRASE,
    SIMILAR_COLORS,
    SIZE_SORT_KEYS,
    TABLE_NOUN,
)

_TAKE_VERB_PATTERN = "pick up|pick|take|grab|grasp|lift|get|remove"
_PUT_VERB_PATTERN = "put|place|stack|move|set|insert|drop|clear|transfer|carry|bring"
_VERB_PATTERN = f"{_TAKE_VERB_PATTERN}|{_PUT_VERB_PATTERN}|stand|lay|press|push|open|pull|sort|turn|slide"
_VERB_PATTERN += "|drag|close|shut|swing|fit|wipe|pour|empty|hand|pass|raise"
_SOURCE_PATTERN = "from among|from between|from under|from|off|out of"
# Every command is verified to leave other objects in position, so this constraint adds nothing.
_BYSTANDER_CONSTRAINT_PATTERN = r",? without (?:knocking|toppling|tipping|disturbing|moving) [^.;!,]+"
_RELATION_PATTERN = "|".join(RELATIONS_BY_PHRASE)
_STOP_WORDS = {"the", "a", "an", "its", "of", "lying"}
_UNIVERSAL_QUANTIFIERS = {"all", "each", "every"}
_USAGE_EXAMPLES = (
    "I follow instructions such as “put the red cube in the blue bowl”, “stand the bottle up”, "
    "“press the button” and “open the drawer by its red handle”."
)


class InstructionParseError(Exception):
    """An instruction outside the grammar or vocabulary of the built-in agent."""


@dataclass(frozen=True)
class NounPhrase:
    """A description of one or more objects by noun and optional color."""

    noun: str
    color: str | None = None
    matches_all: bool = False
    matches_object_color: bool = False  # The destination has the color of the moved object.
    size: str | None = None  # A key of `SIZE_SORT_KEYS`.

    def __str__(self) -> str:
        return " ".join(filter(None, (self.size, self.color, self.noun)))


@dataclass(frozen=True)
class ParsedCommand:
    """One manipulation command of an instruction."""

    verb: Literal["take", "put", "press", "open", "turn", "slide", "contact"]
    text: str
    object_phrase: NounPhrase
    relation: str = "on"
    destination_phrase: NounPhrase = NounPhrase(TABLE_NOUN)
    requires_upright: bool = False
    # The command names the object's current support, so it is not at its destination yet.
    has_source: bool = False
    requires_lying: bool = False
    allows_drop: bool = False


def parse_instruction(instruction: str, accept_any_noun: bool = False) -> list[ParsedCommand]:
    """Parse `instruction` into commands. Raises `InstructionParseError`.

    With `accept_any_noun`, only verbs and relations are parsed; the pointer selects the objects.
    """
    text = " ".join(instruction.lower().replace("gray", "grey").replace("color", "colour").split())
    text = re.sub(_BYSTANDER_CONSTRAINT_PATTERN, "", text)
    separator_pattern = rf"[.;!]|,? (?:and )?then |(?:,? and|,) (?=(?:{_VERB_PATTERN}) )"
    clauses = [
        re.sub(r"^(then|please|now) |,? please$", "", part.strip())
        for part in re.split(separator_pattern, text)
    ]
    parser = _ClauseParser(accept_any_noun)
    for clause in filter(None, clauses):
        parser.add_clause(clause)
    if not parser.commands:
        raise InstructionParseError(f"I do not understand: there is no instruction. {_USAGE_EXAMPLES}")
    return parser.commands


class _ClauseParser:
    def __init__(self, accept_any_noun: bool) -> None:
        self.commands: list[ParsedCommand] = []
        self._accept_any_noun = accept_any_noun

    def add_clause(self, clause: str) -> None:
        """Parse `clause`, merging a put command into a preceding take command for the same object."""
        previous_command = self.commands[-1] if self.commands else None
        command = replace(
            self._parse_command(clause, previous_command), allows_drop=clause.startswith("drop ")
        )
        if (
            previous_command
            and previous_command.verb == "take"
            and command.verb == "put"
            and command.object_phrase == previous_command.object_phrase
        ):
            self.commands[-1] = replace(
                command,
                text=f"{previous_command.text} and {command.text}",
                has_source=previous_command.has_source,
            )
        else:
            self.commands.append(command)

    def _parse_command(self, clause: str, previous_command: ParsedCommand | None) -> ParsedCommand:
        def resolve_phrase(phrase_text: str) -> NounPhrase:
            return (
                previous_command.object_phrase
                if previous_command and phrase_text in ("it", "them")
                else self._parse_noun_phrase(phrase_text)
            )

        def build_put_command(
            object_text: str, relation: str, destination_text: str, requires_upright: bool = False
        ) -> ParsedCommand:
            object_text, upright_count = re.subn(" upright$", "", object_text)
            destination_text, trailing_upright_count = re.subn(
                ",?(?: keeping it)? upright$", "", destination_text
            )
            object_name, *source_texts = re.split(f" (?:{_SOURCE_PATTERN}) ", object_text, maxsplit=1)
            relation_and_destination = RELATIONS_BY_PHRASE[relation], resolve_phrase(destination_text)
            return ParsedCommand(
                "put",
                clause,
                resolve_phrase(object_name),
                *relation_and_destination,
                requires_upright or upright_count + trailing_upright_count > 0,
                any(map(self._parse_noun_phrase, source_texts)),
            )

        if contact_clause := match_contact_clause(clause):
            other_phrase = self._parse_noun_phrase(contact_clause.other_text or TABLE_NOUN)
            object_phrase = self._parse_noun_phrase(contact_clause.object_text)
            return ParsedCommand("contact", clause, object_phrase, destination_phrase=other_phrase)
        if pattern_match := re.fullmatch(
            rf"(?:{_TAKE_VERB_PATTERN}) (.+?)(?: up)?(?: (?:{_SOURCE_PATTERN}) (.+))?", clause
        ):
            return ParsedCommand(
                "take",
                clause,
                resolve_phrase(pattern_match[1]),
                has_source=bool(pattern_match[2] and resolve_phrase(pattern_match[2])),
            )
        if pattern_match := re.fullmatch(r"(?:press|push) (?:down )?(?:on )?(.+?)(?: down)?", clause):
            return ParsedCommand("press", clause, resolve_phrase(pattern_match[1]))
        if pattern_match := re.fullmatch(r"(?:open|pull open|pull out) (.+?)(?: by (.+))?", clause):
            self._parse_noun_phrase(pattern_match[1])
            return ParsedCommand("open", clause, resolve_phrase(pattern_match[2] or "handle"))
        if pattern_match := re.fullmatch(
            rf"stand (.+?) (?:up|upright)(?: ({_RELATION_PATTERN}) (.+))?", clause
        ):
            return build_put_command(
                pattern_match[1],
                pattern_match[2] or "on",
                pattern_match[3] or TABLE_NOUN,
                requires_upright=True,
            )
        if pattern_match := re.fullmatch(rf"stand (.+?) ({_RELATION_PATTERN}) (.+)", clause):
            return build_put_command(
                pattern_match[1], pattern_match[2], pattern_match[3], requires_upright=True
            )
        if pattern_match := re.fullmatch(
            rf"lay (.+?)(?: down| flat| on its side)*(?: ({_RELATION_PATTERN}) (.+))?", clause
        ):
            command = build_put_command(
                pattern_match[1], pattern_match[2] or "on", pattern_match[3] or TABLE_NOUN
            )
            return replace(command, requires_lying=True)
        if pattern_match := re.fullmatch(r"turn (.+)", clause):
            return ParsedCommand("turn", clause, resolve_phrase(pattern_match[1]))
        if pattern_match := re.fullmatch(r"slide (.+?) along (.+)", clause):
            return ParsedCommand(
                "slide", clause, resolve_phrase(pattern_match[1]), "on", resolve_phrase(pattern_match[2])
            )
        if pattern_match := re.fullmatch(r"sort (.+?)(?: into (.+?))? by colour", clause):
            return build_put_command(
                f"each {pattern_match[1]}", "in", f"{pattern_match[2] or 'bin'} of the same colour"
            )
        verb_pattern = rf"(?:(?:{_PUT_VERB_PATTERN}) )" + (
            "?" if previous_command and previous_command.verb == "put" else ""
        )
        if pattern_match := re.fullmatch(
            rf"{verb_pattern}(.+?)(?: down)? ({_RELATION_PATTERN}) (.+)", clause
        ):
            return build_put_command(pattern_match[1], pattern_match[2], pattern_match[3])
        if pattern_match := re.fullmatch(r"(?:put|set) (.+) down", clause):
            return build_put_command(pattern_match[1], "on", TABLE_NOUN)
        raise InstructionParseError(f"I do not understand “{clause[:200]}”. {_USAGE_EXAMPLES}")

    def _parse_noun_phrase(self, text: str) -> NounPhrase:
        remaining_text, same_color_count = re.subn(r" of (?:the same|its own|its|matching) colour$", "", text)
        words = [
            word
            for word in re.sub(r"^the hole (?:in|of) ", "", remaining_text).split()
            if word not in _STOP_WORDS
        ]
        matches_all = bool(_UNIVERSAL_QUANTIFIERS.intersection(words)) or words == ["everything"]
        if self._accept_any_noun:
            return NounPhrase("object", matches_all=matches_all)
        *adjectives, head_word = [word for word in words if word not in _UNIVERSAL_QUANTIFIERS] or [text]
        singular_forms = (
            head_word,
            head_word.removesuffix("s"),
            head_word.removesuffix("es"),
            head_word.replace("shelves", "shelf"),
            head_word.replace("everything", "thing"),
        )
        noun = next((word for word in singular_forms if word in NOUN_SCORERS or word == TABLE_NOUN), None)
        if adjectives and adjectives[-1] in NOUN_MODIFIERS:
            adjectives.pop()
        size = adjectives.pop(0) if adjectives and adjectives[0] in SIZE_SORT_KEYS else None
        unknown_words = [word for word in adjectives if word not in SIMILAR_COLORS] + (
            [] if noun else [head_word]
        )
        if noun is None or unknown_words or len(adjectives) > 1:
            invalid_text = f"the word “{unknown_words[0][:40]}”" if unknown_words else f"“{text[:200]}”"
            vocabulary_hint = (
                f"Colors: {', '.join(SIMILAR_COLORS)}. Nouns: {', '.join([*NOUN_SCORERS, TABLE_NOUN])}."
            )
            raise InstructionParseError(f"I do not understand {invalid_text}. {vocabulary_hint}")
        return NounPhrase(
            noun,
            adjectives[0] if adjectives else None,
            matches_all or noun != head_word,
            bool(same_color_count),
            size,
        )
