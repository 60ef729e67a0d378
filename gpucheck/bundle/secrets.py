"""Takes tokens, keys, passwords and URL credentials out of text."""

import re
from collections.abc import Iterator, Mapping

REMOVED = "[removed]"
_SHORTEST_REMEMBERED, _MOST_REMEMBERED = 6, 2000

# Not max_tokens, tokenizer, pad_token_id, KeyError, key= or "backward pass".
_SECRET_NAME = re.compile(
    r"(?i:secret|passw(?:or)?d|passphrase|credential|api[-_]?key|(?:access|private|account|license)[-_]?key)"
    r"|(?i:(?<!pad_)(?<![be]os_)(?<!unk_)(?<!sep_)(?<!cls_)(?<!mask_)(?<!per_)(?<!s/)token[0-9]*$)"
    r"|(?i:(?:^|[-_.])(?:auth|authorization|cookie|jwt|sig|signature|dsn|webhook)$|[-_.](?:pass|pwd?|pat)$)"
    r"|(?i:^--(?:key|pass)$|(?:wandb|auth|ssh|client|master|encryption|signing|session|subscription|app)[-_.]?key$)"
    r"|(?:^|_)(?:TOKEN|KEY|PASS|AUTH)(?:_[A-Z0-9_]+)?$"
)
_NOT_THE_SECRET = re.compile(r"(?i)[-_](?:file|path|dir|sock|stdin)$")
_VALUE = r"""(?:\\?"(?P<double>[^"\n]*?)\\?"|'(?P<single>[^'\n]*)'|["']?(?P<bare>[^\s"']+))"""
# The value is only looked at, so that `--env=TOKEN=x` is tried again from TOKEN.
_NAMED = re.compile(
    r"(?<![\w.-])(?P<name>[\w.-]{2,100})"
    r"""(?:\\?["']?\]?[ \t]*(?::=|=>|=(?!=)|:(?![:/]))[ \t]*|(?P<spaced>["'],[ \t]*(?=["'])|[ \t]+(?!-)))"""
    r"(?:\\\r?\n[ \t]*(?![ \t-]))?"  # a shell's continuation line
    rf"(?=(?:(?i:bearer|basic|token) +)?{_VALUE})"
)
_SHAPED = [
    re.compile(pattern)
    for pattern in (
        r"://(?P<bare>[^\s/@:]*:[^\s@]{0,2000}|[^\s/@:]{16,})@(?!sha256:)",
        r"://(?P<bare>[^\s/@:]*:[^\s@]{0,200}@[^\s\"',]{0,200})@",  # a password with an @ of its own
        r"(?i)\b(?:bearer|authorization: *[a-z]+) +(?P<bare>[\w.~+/=-]{8,})",
        r"(?i)\bcookie: *(?P<bare>[^\n\"']+)",
        r"(?i)[?&]key=(?P<bare>[^\s&\"']+)",
        rf"\bwandb[ .]login(?: +--[\w=:/.-]+)*[ (]+(?:key *= *)?(?!-){_VALUE}",
        rf"\b(?:sshpass|login|mysql\w*)\b[^\n]{{0,200}}? -p *{_VALUE}",
        rf"\b(?:redis-cli\b[^\n]{{0,200}}? -a|(?:add-)?authtoken) +{_VALUE}",
        rf"\bcurl\b[^\n]{{0,200}}? (?:-u|--user)[ =]*{_VALUE}",
        rf"\b(?:login \S+\s+password|aws_secret_access_key|aws_session_token) +(?![=:]){_VALUE}",
        rf"\becho +{_VALUE} *\|[^\n]{{0,200}}(?:--password-stdin|--with-token|kinit)",
        r"(?i)\b(?:api[ _-]?key|token|password)(?: is| provided)?:? +(?P<bare>(?=[\w+/=-]*\d)[\w+/=-]{16,})",
        r"(?P<bare>(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|wandb_v1_\w{20,}"
        r"|(?:glpat|sk|nvapi|pypi|xox[a-z])-[\w-]{20,}|[sr]k_live_\w{16,}|npm_[A-Za-z0-9]{30,}|dckr_pat_[\w-]{20,}"
        r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|ya29\.[\w.-]{20,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*))",
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks|api\.telegram\.org)/(?P<bare>[\w/:-]+)",
        # A line of a key whose first line is not in the excerpt.
        r"(?m)(?<!\S)(?=\S*[a-z])(?=\S*[A-Z])(?=\S*\d)(?P<bare>[A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{6}){0,2})$",
    )
]
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?:(?s:.{0,16000}?)-----END [A-Z ]{1,50}-----"
    r"|(?:(?:\s|\\n)+[A-Za-z0-9+/=]{16,})*)"
)
# In language models' code and logs, "token" is rarely a credential, and a real one is no short word or expression.
_EVERYDAY_NAME = re.compile(r"(?:(?:next|last|new|start|end|special)_)?token|auth")
_CODE_OR_WORD = re.compile(r"(?:[a-z]{1,10}|\d{1,5})[,.)]*|[a-z_]+(?:\.[a-z_]+)*[(\[].*|[a-z]+(?:[._][a-z]+)+[,)].*")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NO_SECRET = re.compile(r"""\$(?:\{\w+\}|[A-Z_][A-Z0-9_]*|\(.*)|\[removed\].*|(?i:none|null|true|false)\W*|[\W_]*""")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NOT_THE_SECRET.search(name)


def _names_a_secret(match: re.Match[str]) -> bool:
    name = match["name"]
    if not is_secret_name(name) or (_EVERYDAY_NAME.fullmatch(name) and _CODE_OR_WORD.fullmatch(match["bare"] or "")):
        return False
    # After a mere space it takes an option or a variable: "the token expired" is prose.
    return not match["spaced"] or name.startswith("--") or (name.isupper() and "_" in name and _is_assignment(match))


def _is_assignment(match: re.Match[str]) -> bool:
    return "," in match["spaced"] or match.string.endswith(("setenv ", "ENV "), 0, match.start())


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    yield from (match.span() for match in _PRIVATE_KEY.finditer(text))
    shaped = (match for pattern in _SHAPED for match in pattern.finditer(text))
    for match in (*filter(_names_a_secret, _NAMED.finditer(text)), *shaped):
        group = next(name for name in ("bare", "double", "single") if match.groupdict().get(name) is not None)
        if not _NO_SECRET.fullmatch(match[group]):
            yield match.span(group)


class Secrets:
    """Removes secrets from text. One that was recognised once is removed also where nothing marks it."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.known: set[str] = set()
        for name, value in variables.items():
            if is_secret_name(name) and len(value) >= _SHORTEST_REMEMBERED and not value.startswith("/"):
                self.known.update(part for part in (value, *value.split("\n")) if len(part) >= _SHORTEST_REMEMBERED)
            self.learn(f"{name}={value}")

    def learn(self, text: str) -> None:
        text = _COLOUR.sub("", text)
        for start, end in _secret_spans(text):
            secret = text[start:end]
            parts = re.findall(r"[A-Za-z0-9+/=]{16,}", secret) if secret.startswith("-----") else [secret]
            for part in (*parts, secret.partition(":")[2], secret.partition("&")[0]):
                part = part.rstrip(",;.)}]\\")
                # Removing an ordinary word, number or path everywhere would ruin the logs.
                ordinary = re.fullmatch(r"[A-Za-z][a-z]{0,13}|[\d.]{1,12}|[/~][\w./-]*", part)
                if len(part) >= _SHORTEST_REMEMBERED and not ordinary and len(self.known) < _MOST_REMEMBERED:
                    self.known.add(part)

    def scrub(self, text: str) -> str:
        text = _COLOUR.sub("", text)
        spans = list(_secret_spans(text))
        for secret in (secret for secret in self.known if secret in text):
            spans += [match.span() for match in re.finditer(re.escape(secret), text)]
        pieces, done = [], 0
        for start, end in sorted(spans):
            if start >= done:
                pieces += [text[done:start], REMOVED]
            done = max(done, end)
        return "".join(pieces) + text[done:]
