"""The ABI of a shared library, as libabigail describes it from the debug information."""

import subprocess
from xml.etree import ElementTree

PUBLIC = "include/muster/"


def _close_if_private(node):
    """What a handle points to is the library's own affair.

    libabigail's --headers-dir goes by the names of files, which private headers share, and a
    suppression that drops a type also drops the parameters that point to it.
    """
    if node.tag == "class-decl" and PUBLIC not in node.get("filepath", ""):
        kept = {name: node.get(name) for name in ("name", "id", "is-struct")}
        node.clear()
        node.attrib.update(kept, **{"is-declaration-only": "yes"})


def describe(library):
    """The exported symbols and the types that they lead to, without their places in the source."""
    portable = "--no-corpus-path", "--no-architecture", "--no-elf-needed", "--type-id-style", "hash"
    command = "abidw", "--exported-interfaces-only", *portable, library
    corpus = ElementTree.fromstring(subprocess.check_output(command))
    units = corpus.findall("abi-instr")
    assert units, f"{library} was built without debug information"
    # Where a type is both declared and defined, the definition comes last and counts.
    nodes = sorted((node for unit in units for node in unit), key=len)
    types = {node.get("id"): node for node in nodes}
    reached = [node for node in nodes if "elf-symbol-id" in node.attrib]
    for node in reached:
        _close_if_private(node)
        for part in node.iter():
            for place in "filepath", "line", "column":
                part.attrib.pop(place, None)
            if "type-id" in part.attrib and part.get("type-id") in types:
                reached.append(types.pop(part.get("type-id")))
    for unit in units:
        corpus.remove(unit)
    whole = ElementTree.SubElement(corpus, "abi-instr", {**units[0].attrib, "path": "all"})
    whole.attrib.pop("comp-dir-path", None)
    whole.extend(sorted(reached, key=lambda node: (node.tag, node.get("name", node.get("id")))))
    return corpus


def write(corpus, path):
    ElementTree.indent(corpus)
    path.write_text(ElementTree.tostring(corpus, "unicode") + "\n")


def _offset(member):
    return int(member.get("layout-offset-in-bits"))


def _cut(struct, end):
    struct[:] = [member for member in struct if _offset(member) < end]


def _hide_growth(old, new):
    """Takes out what an old program never sees: the new end of a config, and `reserved` room.

    abidiff can be told to ignore a struct that has grown, but then misses its other changes. And a
    field in what was the padding at the end must not pass: old programs leave garbage there.
    """
    structs = {struct.get("name"): struct for struct in new.iter("class-decl")}
    for before in old.iter("class-decl"):
        after = structs.get(before.get("name"))
        if after is None or len(before) == 0 or len(after) == 0:
            continue
        size = int(before.get("size-in-bits"))
        if before[0][0].get("name") == "size" and size < int(after.get("size-in-bits")):
            after.set("size-in-bits", str(size))
            _cut(after, size)
        if before[-1][0].get("name") == "reserved":
            end = _offset(before[-1])
            _cut(before, end)
            _cut(after, end)


def breaks(baseline, library, scratch):
    """What abidiff finds that a program built for `baseline` would trip over, or ""."""
    old, new = ElementTree.parse(baseline).getroot(), describe(library)
    _hide_growth(old, new)
    write(old, scratch / "old.abi")
    write(new, scratch / "new.abi")
    command = "abidiff", "--no-default-suppression", "--no-added-syms", "old.abi", "new.abi"
    done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    return f"abidiff gave {done.returncode}:\n{done.stdout}{done.stderr}" if done.returncode else ""
