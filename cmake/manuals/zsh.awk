# Writes the completion for zsh.

function quoted(text) {
    return "'" replaced(text, "'", "'\"'\"'") "'"
}

function action_for(line,    value) {
    value = value_of(line)
    if (value == "choice") return "(" replaced(argument[line], "[|]", " ") ")"
    return value == "other" ? " " : value == "file" ? "_files" : "_files -/"
}

END {
    add_common_flags()
    print "#compdef " program
    print "# Made from `" program " --help`."
    print "local -a commands=("
    for (line = 1; line <= n; line++) {
        if (kind[line] == "command") print "    " quoted(names[line] ":" words[line])
    }
    print ")"
    print "_arguments -S" (usage ~ /PROGRAM/ ? " -A '-*'" : "") " \\"
    for (line = 1; line <= n; line++) {
        count = kind[line] == "flag" ? split(names[line], each) : 0
        for (i = 1; i <= count; i++) {
            value = argument[line] != "" ? ":" escaped(argument[line], ":") ":" action_for(line) : ""
            print "    " quoted("*" each[i] (value != "" ? "=" : "") \
                "[" escaped(words[line], "[]$") "]" value) " \\"
        }
    }
    if (has_commands) print "    '1:command:{_describe command commands}' \\"
    print "    " (usage ~ /ARGUMENT/ ? "'*:argument:_files'" : "&& return")
}
