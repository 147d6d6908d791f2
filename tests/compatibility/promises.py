"""The names that the user docs show, one promise a line. Later releases keep each."""

import inspect
import json
import re

import muster
import muster.torch
from support import ROOT, program, wire
from support.formats import write_state
from support.web import Site

REQUIRED = " is required"
FOR_DEVELOPERS = "architecture.md", "development.md"


def code_words(pages):
    """The names and flags in the examples and inline code of pages, given by their file names."""
    text = "\n".join(text for name, text in pages.items() if name not in FOR_DEVELOPERS)
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    return {*re.findall(r"\w+", code), *re.findall(r"[\w-]+", code)}


def is_shown(line, words):
    """The docs name the headers and muster.proto as their reference, so all of those counts."""
    kind, _, promise = line.partition(": ")
    if kind == "flag":
        return promise.split()[1] in words
    if kind == "python":
        path, parameter = re.match(r"([\w.]+)(?:\((\w+)\))?", promise).groups()
        name = path.removesuffix(".__init__").rpartition(".")[2]
        by_position = promise.endswith(REQUIRED) or " is argument " in promise
        return name in words and (parameter is None or by_position or parameter in words)
    metric = re.match(r"output: (muster_\w+)", line)
    return metric is None or metric[1] in words


def broken(before, now):
    """A requirement is the one kind of line that may go, and that an old function may not gain."""
    lost = {line for line in before - now if not line.endswith(REQUIRED)}
    demands = {line for line in now - before if line.endswith(REQUIRED)}
    return sorted(lost | {line for line in demands if line.partition("(")[0] in before})


def of_the_header(processes):
    """What the ABI leaves out: macros, inline functions, and the names of types and fields."""
    include = ROOT / "client/include"
    text = processes.run("cc", "-E", "-dD", "-P", f"-I{include}", include / "muster/muster.h").out
    yield from re.findall(r"\b(?:muster_\w+|MUSTER_\w+\b(?<!_H))", text)
    for name, value in re.findall(r"^#define (MUSTER_(?!VERSION)\w+) \(?(-?\d+)\)?$", text, re.M):
        yield f"{name} = {value}"
    for struct, body in re.findall(r"struct (muster_\w+) \{(.*?)\}", text, re.DOTALL):
        for field in re.findall(r"(\w+)(?:\[\w+\]|\)\(.*\))?[;,]", body):
            if field != "reserved":
                yield f"{struct}.{field}"


def of_the_protocol():
    """The JSON of status and events has these names too."""
    for message, fields in wire.schema().items():
        for name, field in fields.items():
            kind = field["message"] or f"type {field['type']}"
            yield f"{message}.{name} = {field['number']}, {'repeated ' * field['repeated']}{kind}"
    for enum, values in wire.enums(wire.descriptor()).items():
        yield from (f"{enum}.{name} = {number}" for name, number in values.items())


def of_a_function(name, function):
    yield name
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for index, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name} takes {parameter.kind.description} arguments"
            continue
        place = f"{name}({parameter.name})"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{place} is argument {index + 1}"
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{place} is a keyword"
        is_required = parameter.default is parameter.empty
        yield place + (REQUIRED if is_required else f" defaults to {parameter.default!r}")


def of_a_class(name, kind):
    yield name
    ours = [base for base in kind.__mro__ if base.__module__.startswith("muster")]
    yield from (
        f"{name} is a {base.__name__}" for base in ours[1:] if base.__name__ in muster.__all__
    )
    for base in ours:
        for member in {*vars(base), *inspect.get_annotations(base)}:
            value = getattr(kind, member, None)
            if inspect.isfunction(value) and is_public(member, value):
                yield from of_a_function(f"{name}.{member}", value)
            elif not member.startswith("_"):
                yield f"{name}.{member}"


def is_public(member, method):
    """A constructor that takes one of the extension's handles is for the package alone."""
    if member == "__init__":
        return "handle" not in inspect.signature(method).parameters
    return not member.startswith("_") or member.endswith("__")


def of_the_package():
    for module in muster, muster.jax, muster.torch:
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(value):
                yield from of_a_class(path, value)
            elif inspect.isfunction(value):
                yield from of_a_function(path, value)
            else:
                yield path


def of_the_programs(processes):
    for name in "musterd", "muster-run", "storectl":
        text = processes.run(program(name), "--help").out
        for flags, value in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)( \S)?", text, re.M):
            yield from (f"{name} {flag}{' VALUE' * bool(value)}" for flag in flags.split(", "))
        yield from (f"{name} {word}" for word in re.findall(r"^  ([a-z][a-z-]*) ", text, re.M))


def of_json(path, value):
    if isinstance(value, dict):
        for name, item in value.items():
            yield from of_json(f"{path}.{name}", item)
    elif isinstance(value, list) and value:
        for item in value:
            yield from of_json(f"{path}[]", item)
    else:
        yield path if value in (None, []) else f"{path} is {type(value).__name__}"


def of_the_output(store, folder):
    """What /metrics and the JSON of status say about a store with every kind of state."""
    write_state(store, folder / "transcript")
    metrics = Site(store).get("/metrics").text
    yield from re.findall(r"^# TYPE (muster_.*)", metrics, re.M)
    for name, labels in re.findall(r"^(muster_\w+)\{(.*)\}", metrics, re.M):
        yield from (f"{name}{{{label}}}" for label in re.findall(r'(\w+)="', labels))
    status = json.loads(store.ctl("--json", "status", "workers").out)
    yield from of_json("storectl status --json: ", status)


def of_the_log(processes, folder):
    flags = "--listen=127.0.0.1:0", f"--data-dir={folder / 'logging'}", "--log-format=json"
    store = processes.start(program("musterd"), *flags)
    yield from of_json(
        "musterd --log-format json: ", json.loads(store.wait_for_output(".*\\}$")[0])
    )


def gather(processes, start_store, folder):
    store = start_store("--http", "127.0.0.1:0")
    kinds = {
        "c": of_the_header(processes),
        "wire": of_the_protocol(),
        "python": of_the_package(),
        "flag": of_the_programs(processes),
        "output": [*of_the_output(store, folder), *of_the_log(processes, folder)],
    }
    return {f"{kind}: {line}" for kind, lines in kinds.items() for line in lines}
