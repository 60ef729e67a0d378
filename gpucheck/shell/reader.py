"""Walks a script's statements in the order in which they would run.

A status is True or False where it is known, and None where only running a command would tell.
"""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tree_sitter import Node

from gpucheck.errors import TooLarge
from gpucheck.process.shell import Answer
from gpucheck.shell import commands, queries, syntax
from gpucheck.shell.effects import absolute
from gpucheck.shell.expansion import Expander
from gpucheck.shell.model import UNKNOWN, Unchecked, is_known
from gpucheck.shell.state import Leave, State
from gpucheck.shell.syntax import Script, descendants, text_of

MOST_STATEMENTS, DEEPEST_CALLS = 20_000, 20
_MOST_ROUNDS, _ENOUGH_COMMANDS = 32, 100  # past either, a loop's remaining rounds are read as one
# Unset here, these are unset in the job too. Any other may be set by the node or by the submitting command.
_OFTEN_UNSET = re.compile(r"\w*PATH|LD_\w+|\w*FLAGS|PS1|PYTHON\w+|CONDA_\w+|VIRTUAL_ENV|[@*]")
_NODES_OWN = re.compile(r"HOSTNAME|HOST|TMPDIR|CUDA_VISIBLE_DEVICES")
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_HEREDOC_PARTS = ("heredoc_start", "heredoc_body", "heredoc_end", "file_descriptor", *_REDIRECTS)

Status = bool | None


class _Function(NamedTuple):
    script: Script
    body: Node
    branches: list[object]  # the unknown ones within which it was defined


class Reader:
    def __init__(self, state: State, script: Script) -> None:
        self.state = state
        self.hooks: set[str] = set()  # what conda and its kin have printed for the shell to evaluate
        self._expander = Expander(state.bash, self._substitute, self._differs_in_job)
        self._expander.own_path, self._expander.on_unset = script.path, self._unset_is_used
        self._script = self._main = script
        self._functions: dict[str, _Function] = {}
        self._calls: list[tuple[str, int]] = []  # the functions under way, and within how many unknown branches
        self._redirects: dict[int, list[Node]] = {}  # by the id of the simple command that they belong to
        self._statements = self._depth = 0
        self._substitution_status: Status = True  # which becomes that of an assignment
        self._own_values = {name: value for name, value in state.start.variables.items() if _NODES_OWN.fullmatch(name)}

    def _differs_in_job(self, name: str, is_unset: bool) -> bool:
        state = self.state
        if is_unset and state.doubt:
            return True
        if not state.setting.before_queue:
            return False
        if _NODES_OWN.fullmatch(name) or re.fullmatch(state.setting.job_variables, name):
            value = state.bash.value_of(name)
            return name == "HOSTNAME" or value is None or value == self._own_values.get(name)
        return is_unset and self._script is self._main and not _OFTEN_UNSET.fullmatch(name)

    def _unset_is_used(self, name: str) -> None:
        if self.state.exits_on_unset and self.state.output is None:
            self.state.report("variable", name, f"`set -u` refuses it; ${{{name}:-}} would be allowed", stops_job=True)

    @contextlib.contextmanager
    def _within(self, script: Script) -> Iterator[None]:
        if self._depth == DEEPEST_CALLS:
            raise TooLarge(
                f"{self.state.place}: functions and sourced files nest deeper than {DEEPEST_CALLS}, the limit"
            )
        outer, place = self._script, self.state.place
        self._script = self._expander.script = script
        self._depth += 1
        try:
            yield
        finally:
            self._script = self._expander.script = outer
            self._depth -= 1
        self.state.place = place

    def read(self, script: Script) -> Status:
        with self._within(script):
            return self._sequence(script.root.named_children)

    def read_text(self, text: str) -> Status:
        return self.read(syntax.parse(self._script.name, self._script.path, text, self.state.place))

    def read_sourced(self, path: str, arguments: Sequence[str]) -> Status:
        state, relative = self.state, os.path.relpath(path, self.state.start.folder)
        try:
            script = syntax.parse(path if relative.startswith("..") else relative, path, syntax.load(path))
        except OSError as error:
            state.report("source", path, f"{path}: {error.strerror}")
            return False
        with state.bash.function(arguments) if arguments else contextlib.nullcontext():
            return self._until_return(lambda: self.read(script))

    def _until_return(self, body: Callable[[], Status]) -> Status:
        try:
            return body()
        except Leave as leave:
            if leave.how != "return":
                raise
            return leave.status

    def _substitute(self, node: Node) -> str:
        state, status = self.state, self._expander.last_status
        if any(child.type in _REDIRECTS for child in node.named_children):  # $(<file)
            return UNKNOWN
        outer, place, printed = state.output, state.place, list[str]()
        state.output = printed
        with state.subshell(), state.tolerant():
            status = self._sequence(node.named_children)
            if state.doubt and not printed:
                printed.append(UNKNOWN)
        state.output, state.place, self._substitution_status = outer, place, status
        return "".join(printed).rstrip("\n")

    def _sequence(self, nodes: Sequence[Node]) -> Status:
        status: Status = True
        for node in nodes:
            if node.type != "comment":
                in_background = node.next_sibling is not None and node.next_sibling.type == "&"
                status = self._subshell([node], self._statement) if in_background else self._statement(node)
        return status

    def _subshell(self, nodes: Sequence[Node], read: Callable[[Node], Status]) -> Status:
        status: Status = None
        with self.state.subshell():
            for node in nodes:
                status = read(node) if node.type != "comment" else status
        return status

    def _statement(self, node: Node) -> Status:
        self._statements += 1
        if self._statements > MOST_STATEMENTS:
            raise TooLarge(f"{self._main.name} takes more than {MOST_STATEMENTS:,} steps, the limit for a script")
        self.state.place, self._substitution_status = self._script.place(node), True
        status = _READERS.get(node.type, Reader._unparsed)(self, node)
        self._expander.last_status = status
        return status

    def _unparsed(self, node: Node) -> Status:
        self.state.reading.unchecked.append(Unchecked(self.state.place, "this part", "gpucheck cannot parse it"))
        self.state.lose_track("could not be parsed")
        return None

    def _expand(self, nodes: Sequence[Node]) -> list[str]:
        words = self._expander.words(nodes)
        if not isinstance(words, Answer):
            return words
        self._expansion_failed(words)
        return [UNKNOWN]

    def _expansion_failed(self, answer: Answer) -> None:
        """Report a ${NAME:?} that ends the job. Any other error leaves only its own words unknown."""
        if required := re.search(r"line \d+: (\w+): (?!.*(?:syntax|bad |division|readonly|line \d))(.*)", answer.text):
            self.state.report("variable", required[1], required[2], stops_job=True)

    def _command(self, node: Node) -> Status:
        if node.has_error:
            return self._unparsed(node)
        state, place = self.state, self.state.place
        redirects = [one for one in node.named_children if one.type in _REDIRECTS] + self._redirects.pop(node.id, [])
        assignments = [one for one in node.named_children if one.type == "variable_assignment"]
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        for redirect in redirects:  # the parser takes the words after a redirection for more of its targets
            parts += redirect.children_by_field_name("destination")[1:] + redirect.children_by_field_name("argument")
        words, stdin = self._expand(parts), self._redirect(redirects)
        state.place = place
        if not words:
            return True
        variables = {text_of(one.named_children[0]): self._assigned_value(one) for one in assignments}
        targets = " ".join(map(text_of, redirects))
        output = state.output
        if output is not None and re.search(r"(^|\s)[1&]?>", targets):
            state.output = []
        try:
            # A script that throws a command's errors away expects them.
            with state.tolerant(bool(re.search(r"[2&]> ?/dev/null|/dev/null 2>&1", targets))):
                if words[0] not in self._functions:
                    return commands.carry_out(self, words, variables, stdin)
                with state.exporting(variables):
                    return self._call(words)
        finally:
            state.output = output

    def _assigned_value(self, assignment: Node) -> str:
        value = assignment.child_by_field_name("value")
        return self._expander.value(value) if value else ""

    def _redirect(self, redirects: Sequence[Node]) -> str | None:
        """Note the files that would be written, and return the text that would be read, if it is in the script."""
        stdin = None
        for node in (one for redirect in redirects for one, _ in descendants(redirect)):
            target = node.child_by_field_name("destination") if node.type == "file_redirect" else None
            if target and re.match(r"[\d&]?>(?!&)", text_of(node)):
                self.state.may_write(absolute(self._expander.value(target), self.state.folder))
            elif node.type == "heredoc_body":
                opening = text_of(node.parent).partition("\n")[0] if node.parent else ""
                is_literal = re.match(r"<<-?\s*['\"\\]", opening) or not re.search(r"[$`\\]", text_of(node))
                indent = " " * node.start_point[1]  # which the parser leaves out of the body
                stdin = indent + text_of(node) if is_literal and not opening.startswith("<<-") else UNKNOWN
        return stdin

    def _redirected(self, node: Node) -> Status:
        body, redirects = node.child_by_field_name("body"), [n for n in node.named_children if n.type in _REDIRECTS]
        last = body
        while last and last.type in ("list", "pipeline", "negated_command"):
            last = last.named_children[-1]
        if last and last.type == "command":
            self._redirects[last.id] = redirects
        else:
            self._redirect(redirects)
        status = self._statement(body) if body else True
        # What follows a here-document's marker on its line is parsed as a part of it.
        for heredoc in (one for one in redirects if one.type == "heredoc_redirect"):
            words = heredoc.children_by_field_name("argument")
            if rest := [one for one in heredoc.named_children if one.type not in _HEREDOC_PARTS and one not in words]:
                self.state.one_of([functools.partial(self._sequence, rest)])
        return status

    def _call(self, words: Sequence[str]) -> Status:
        state, function = self.state, self._functions[words[0]]
        if function.branches != state.branches[: len(function.branches)]:
            state.lose_track(f"calls {words[0]}, which is defined under a condition")
        if any(name == words[0] and depth < len(state.branches) for name, depth in self._calls):
            return None  # it may call itself again, as a retry does
        self._calls.append((words[0], len(state.branches)))
        try:
            with self._within(function.script), state.bash.function(words[1:]):
                return self._until_return(lambda: self._statement(function.body))
        finally:
            self._calls.pop()

    def _define(self, node: Node) -> Status:
        name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
        if name and body:
            self._functions[text_of(name)] = _Function(self._script, body, list(self.state.branches))
        return True

    def _assign(self, node: Node) -> Status:
        if node.type == "variable_assignments":
            return self._sequence(node.named_children)
        if node.has_error:
            return self._unparsed(node)
        name = re.split(r"\W", text_of(node))[0]
        answer = self._expander.keep(self._expander.vetted(node))
        if answer.status:
            self._expansion_failed(answer)
            self.state.forget(name)
        return self._substitution_status

    def _declare(self, node: Node) -> Status:
        """export, declare, local, readonly or unset."""
        keyword, options = text_of(node.children[0]), ""
        for child in node.named_children:
            if child.type == "variable_assignment":
                self._declare_assignment(keyword, options, child)
                continue
            for word in self._expand([child]):
                name, equals, value = word.partition("=")
                if re.fullmatch(r"[-+][a-zA-Z]+", word):
                    options += word
                elif _NAME.fullmatch(name):
                    self.state.declare(keyword, options, name, value if equals else None)
                elif not is_known(word):
                    self.state.lose_track("sets variables that are not known before the job runs")
        return True

    def _declare_assignment(self, keyword: str, options: str, node: Node) -> None:
        name, value = re.split(r"\W", text_of(node))[0], node.child_by_field_name("value")
        if text_of(node).startswith(f"{name}=") and not (value and value.type == "array"):
            # The value is taken first: it may use the variable that a `local` is about to hide.
            self.state.declare(keyword, options, name, self._assigned_value(node))
        else:
            self.state.declare(keyword, options, name, None)
            self._assign(node)

    def _test(self, node: Node) -> Status:
        tests = [one for one, _ in descendants(node) if one.type == "test_operator" and one.next_named_sibling]
        if node.has_error:
            return None
        if node.children[0].type == "[":
            words = self._expander.words(list(_operands(node))[1:-1])
            return None if isinstance(words, Answer) else queries.test(self.state, words)
        for operator in (one for one in tests if queries.FILE_TEST.fullmatch(text_of(one))):
            path = self._expander.value(operator.next_named_sibling or operator)
            if queries.file_may_differ(self.state, path):
                return None
        return self._expander.holds(node)

    def _compound(self, node: Node) -> Status:
        if node.children[0].type != "((":
            return self._sequence(node.named_children)
        status = self._expander.holds(node)
        if status is None and re.search(r"[^=!<>]=[^=]|\+\+|--", text_of(node)):
            self.state.forget(*re.findall(r"[A-Za-z_]\w*", text_of(node))[:1])
        return status

    def _negated(self, node: Node) -> Status:
        with self.state.tolerant():
            status = self._sequence(node.named_children)
        return None if status is None else not status

    def _pipeline(self, node: Node) -> Status:
        state, output = self.state, self.state.output
        state.output = None if output is None else []
        for stage in node.named_children:
            self._subshell([stage], self._statement)
        state.output = output
        state.print(UNKNOWN)
        return None

    def _list(self, node: Node) -> Status:
        steps: list[tuple[str, Node]] = []
        while node.type == "list":
            operator = next(child.type for child in node.children if child.type in ("&&", "||"))
            steps.insert(0, (operator, node.named_children[-1]))
            node = node.named_children[0]
        steps.insert(0, ("&&", node))
        state = self.state
        status: Status = True
        is_sure = True  # an unknown status so far is that of a program, which is taken to succeed
        for position, (operator, step) in enumerate(steps):
            handlers = (later for word, later in steps[position + 1 :] if word == "||")
            is_handled = any(not re.search(r"\b(exit|return|die)\b", text_of(one)) for one in handlers)
            with state.tolerant(is_handled), state.without_exit_on_error(step is not steps[-1][1]):
                if status is (operator == "&&") or (status is None and is_sure and operator == "&&"):
                    status = self._statement(step)
                    is_sure = not (is_handled or _asks_a_question(step))
                elif status is None and not (is_sure and state.doubt):
                    state.one_of([functools.partial(self._statement, step)])
        return status

    def _if(self, node: Node) -> Status:
        children = [child for child in node.children if child.is_named or child.type == "then"]
        clauses = [one for one in children if one.type in ("elif_clause", "else_clause")]
        return self._branch([one for one in children if one not in clauses], clauses)

    def _branch(self, nodes: Sequence[Node], others: Sequence[Node]) -> Status:
        """One clause of an `if`, and then the `others` if it is not taken."""
        then = next((at for at, one in enumerate(nodes) if one.type == "then"), None)
        if then is None:
            return self._sequence(nodes)

        def otherwise() -> Status:
            if not others:
                return True
            return self._branch([one for one in others[0].children if one.is_named or one.type == "then"], others[1:])

        with self.state.tolerant():
            holds = self._sequence(nodes[:then])
        taken = functools.partial(self._sequence, nodes[then + 1 :])
        if holds is None:
            self.state.one_of([taken, otherwise], exhaustive=True)
            return None
        return taken() if holds else otherwise()

    def _case(self, node: Node) -> Status:
        value = node.child_by_field_name("value")
        word, possible = self._expander.value(value) if value else UNKNOWN, list[Callable[[], Status]]()
        for item in (child for child in node.named_children if child.type == "case_item"):
            if any(child.type in (";&", ";;&") for child in item.children):
                self.state.lose_track("has a case that falls through, which gpucheck does not follow")
            patterns = item.children_by_field_name("value")
            outcomes = {self._expander.matches(word, pattern) for pattern in patterns}
            body = functools.partial(self._sequence, [one for one in item.named_children if one not in patterns])
            if True in outcomes and not possible:
                return body()
            if outcomes - {False}:
                possible.append(body)
            if True in outcomes:
                self.state.one_of(possible, exhaustive=True)
                return None
        if possible:
            self.state.one_of(possible)
        return None if possible else True

    def _loop(self, node: Node, next_round: Callable[[], Status], variables: Sequence[str] = ()) -> Status:
        """Read the body while `next_round` is known to hold, and then once for all the rounds that may follow."""
        state, body = self.state, node.child_by_field_name("body")
        statements = body.named_children if body else []
        for rounds in range(_MOST_ROUNDS + 1):
            with state.tolerant():
                goes_on = next_round()
            if goes_on is False:
                return True
            has_enough = rounds == _MOST_ROUNDS or (rounds and len(state.reading.commands) > _ENOUGH_COMMANDS)
            if goes_on is None or has_enough:
                break
            try:
                self._sequence(statements)
            except Leave as leave:
                if leave.how not in ("break", "continue") or leave.loops > 1:
                    raise Leave(leave.how, leave.status, leave.loops - 1) from None
                if leave.how == "break":
                    return True
        state.forget(*variables)
        state.one_of([functools.partial(self._sequence, statements)])
        return None

    def _for(self, node: Node) -> Status:
        variable, values = node.child_by_field_name("variable"), node.children_by_field_name("value")
        name = text_of(variable) if variable else "_"
        given = (
            self._expand(values)
            if values
            else self.state.bash.values('for __gc_word; do printf "%s\\0" "$__gc_word"; done')
        )
        words = iter(given or [])

        def next_round() -> Status:
            word = next(words, None)
            if word is not None:
                self.state.bash.assign(name, word)
            # A pattern that matches nothing yet stays as it is, and may match by the time that the job gets here.
            return word is not None and (None if word == UNKNOWN or "*" in word else True)

        return self._loop(node, next_round, [name])

    def _c_style_for(self, node: Node) -> Status:
        counters = re.findall(r"([A-Za-z_]\w*)\s*=[^=]", text_of(node).partition(";")[0])
        return self._loop(node, lambda: None, counters)

    def _while(self, node: Node) -> Status:
        condition = [one for one in node.children_by_field_name("condition") if one.is_named]

        def next_round() -> Status:
            holds = self._sequence(condition)
            return None if holds is None else holds is (node.children[0].type == "while")

        return self._loop(node, next_round)


def _operands(node: Node) -> Iterator[Node]:
    """The words of a `[ ]`, which the parser has arranged as an expression."""
    if node.type == "test_command" or node.type.endswith("_expression"):
        for child in node.children:
            yield from _operands(child)
    else:
        yield node


def _asks_a_question(node: Node) -> bool:
    body = node.child_by_field_name("body") if node.type == "redirected_statement" else node
    if body and body.type == "pipeline":
        body = body.named_children[-1]
    name = body.child_by_field_name("name") if body and body.type == "command" else None
    if name is None:
        return node.type not in ("variable_assignment", "declaration_command", "subshell")
    return commands.is_question(text_of(name)) or bool(re.search(r"/dev/null|^\S*python\S* -c ", text_of(node)))


_READERS: dict[str, Callable[[Reader, Node], Status]] = {
    "command": Reader._command,
    "redirected_statement": Reader._redirected,
    "variable_assignment": Reader._assign,
    "variable_assignments": Reader._assign,
    "declaration_command": Reader._declare,
    "unset_command": Reader._declare,
    "function_definition": Reader._define,
    "test_command": Reader._test,
    "compound_statement": Reader._compound,
    "subshell": lambda reader, node: reader._subshell(node.named_children, reader._statement),
    "negated_command": Reader._negated,
    "pipeline": Reader._pipeline,
    "list": Reader._list,
    "if_statement": Reader._if,
    "case_statement": Reader._case,
    "for_statement": Reader._for,
    "c_style_for_statement": Reader._c_style_for,
    "while_statement": Reader._while,
}
