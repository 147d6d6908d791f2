# Writes the completion for fish.

function quoted(text) {
    return "'" escaped(text, "'\\") "'"
}

function options_for(line,    value) {
    value = value_of(line)
    if (argument[line] == "") return ""
    if (value == "choice") return " -x -a " quoted(replaced(argument[line], "[|]", " "))
    return value == "other" ? " -x" : value == "file" ? " -r -F" : " -x -a '(__fish_complete_directories)'"
}

END {
    add_common_flags()
    complete = "complete -c " program
    print "# Made from `" program " --help`."
    if (usage !~ /PROGRAM/) print complete " -f"
    for (line = 1; line <= n; line++) {
        if (kind[line] == "command") commands = commands " " names[line]
    }
    for (line = 1; line <= n; line++) {
        about = words[line] != "" ? " -d " quoted(words[line]) : ""
        if (kind[line] == "command") {
            print complete " -n 'not __fish_seen_subcommand_from" commands "' -a " names[line] about
            if (value_of(line) == "file") {
                print complete " -n '__fish_seen_subcommand_from " names[line] "' -F"
            }
        }
        count = kind[line] == "flag" ? split(names[line], each) : 0
        for (i = 1; i <= count; i++) {
            print complete (each[i] ~ /^--/ ? " -l " : " -s ") replaced(each[i], "^-+", "") \
                options_for(line) about
        }
    }
}
