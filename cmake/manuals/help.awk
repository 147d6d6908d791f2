# Reads a program's --help for one of the writers beside this file, which runs after it.
#
# Line n has a `kind`: heading, flag, command, item (any other indented line), text or blank. Flags
# have `names`, with spaces between them, and flags and commands an `argument`. `words` is the rest.

NR == 1 {
    program = $2
    usage = $0
    sub(/^Usage: [^ ]+ /, "", usage)
    next
}

{ n++ }

/^$/ { kind[n] = "blank"; next }

/^[^ ].*:$/ && kind[n - 1] == "blank" {
    kind[n] = "heading"
    words[n] = substr($0, 1, length($0) - 1)
    next
}

/^[^ ]/ { kind[n] = "text"; words[n] = $0; next }

/^  -/ {
    kind[n] = "flag"
    match($0, /^  -[^ ,[]+(, -[^ ,[]+)*/)
    names[n] = substr($0, 3, RLENGTH - 2)
    gsub(/,/, "", names[n])
    words[n] = substr($0, RLENGTH + 1)
    if (match(words[n], /^\[[^ ]+/)) { # As in --flag[=VALUE], which takes no further word.
        optional[n] = substr(words[n], 1, RLENGTH)
        words[n] = substr(words[n], RLENGTH + 1)
    } else if (match(words[n], /^ [^ ]+/)) {
        argument[n] = substr(words[n], 2, RLENGTH - 1)
        words[n] = substr(words[n], RLENGTH + 1)
    }
    sub(/^ +/, "", words[n])
    has_help = has_help || names[n] ~ /--help/
    next
}

{
    kind[n] = /^  [a-z]/ ? "command" : "item"
    has_commands = has_commands || kind[n] == "command"
    names[n] = $1
    words[n] = substr($0, 3 + length($1))
    if (match(words[n], /^( [^ ]+)+/)) {
        argument[n] = substr(words[n], 2, RLENGTH - 1)
        words[n] = substr(words[n], RLENGTH + 1)
    }
    sub(/^ +/, "", words[n])
}

# For completion, which should offer them even where the help tells of them in a sentence.
function add_common_flags() {
    if (!has_help) {
        kind[++n] = "flag"
        names[n] = "--help --version"
    }
}

# How a value is completed: as a file, a folder, a choice of words, or not at all.
function value_of(line) {
    if (argument[line] ~ /FILE/) return "file"
    if (argument[line] ~ /DIR/) return "folder"
    return argument[line] ~ /^[a-z0-9]+(\|[a-z0-9]+)+$/ ? "choice" : "other"
}

function replaced(text, pattern, by) {
    gsub(pattern, by, text)
    return text
}

# Puts a backslash before each of `characters`. Awks differ on backslashes in gsub().
function escaped(text, characters,    result, i, c) {
    for (i = 1; i <= length(text); i++) {
        c = substr(text, i, 1)
        result = result (index(characters, c) ? "\\" : "") c
    }
    return result
}
